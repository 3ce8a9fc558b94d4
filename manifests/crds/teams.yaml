# Generated from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: teams.huddle.dev
spec:
  group: huddle.dev
  scope: Cluster
  names:
    kind: Team
    plural: teams
    singular: team
    categories:
    - huddle
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Parent
      type: string
      jsonPath: .spec.parent
      priority: 0
    - name: Resource
      type: string
      jsonPath: .status.resources[0].name
      priority: 1
    - name: Guarantee
      type: number
      jsonPath: .status.resources[0].guarantee
      priority: 0
    - name: Limit
      type: number
      jsonPath: .status.resources[0].limit
      priority: 0
    - name: Used
      type: number
      jsonPath: .status.resources[0].used
      priority: 0
    - name: Borrowed
      type: number
      jsonPath: .status.resources[0].borrowed
      priority: 0
    - name: Fair share
      type: number
      jsonPath: .status.resources[0].fairShare
      priority: 0
    - name: Waiting
      type: integer
      jsonPath: .status.waitingGangs
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: Some namespaces, with what they are guaranteed and how they share
          the rest of the cluster.
        properties:
          metadata:
            type: object
          spec:
            description: Who belongs to the team, and what it may use.
            properties:
              namespaces:
                description: The team's namespaces, by name. A parent needs none.
                items:
                  type: string
                type: array
              namespaceSelector:
                description: More of its namespaces, by label.
                properties:
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must have these values.
                    type: object
                  matchExpressions:
                    description: Further tests.
                    items:
                      description: A test of one label.
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label is tested.
                          enum: &id001
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            type: string
                          type: array
                      required: &id002
                      - key
                      - operator
                      type: object
                    type: array
                type: object
              aliases:
                description: Other names for the team in a job's queue label, each
                  as `NAMESPACE/NAME`, such as a LocalQueue's.
                items:
                  type: string
                type: array
              parent:
                type: string
                description: The Team above it. Teams with the same parent share that
                  parent's guarantee, limit and fair share.
              weight:
                default: 1
                description: 'Its share of what is not guaranteed, relative to the
                  weights of Teams with the same parent. With 0, it gets only

                  what no one else wants.'
                maximum: 1000000000
                minimum: 0
                type: number
              minRunTime:
                pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                type: string
                description: How long its gangs run before Huddle may stop or move
                  them. A longer time in a parent or a policy wins.
              quotas:
                description: Its guarantees and limits. Guarantees add up, and every
                  limit applies.
                items:
                  description: A guarantee and a limit on one pool of nodes.
                  properties:
                    nodeSelector:
                      description: The nodes that this quota is about. By default,
                        it is about all nodes.
                      properties:
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have these values.
                          type: object
                        matchExpressions:
                          description: Further tests.
                          items:
                            description: A test of one label.
                            properties:
                              key:
                                description: The label's key.
                                type: string
                              operator:
                                description: How the label is tested.
                                enum: *id001
                                type: string
                              values:
                                description: The values for In and NotIn.
                                items:
                                  type: string
                                type: array
                            required: *id002
                            type: object
                          type: array
                      type: object
                    guarantee:
                      additionalProperties:
                        x-kubernetes-int-or-string: true
                      description: What the team can always get, by resource. Other
                        teams borrow it while it is idle.
                      type: object
                    limit:
                      additionalProperties:
                        x-kubernetes-int-or-string: true
                      description: The most that the team may use, by resource. By
                        default, there is no limit.
                      type: object
                    domains:
                      additionalProperties:
                        maximum: 1000
                        minimum: 1
                        type: integer
                      description: 'How much of the guarantee must come as whole racks
                        or blocks. `{rack: 1}` promises the team one rack.'
                      type: object
                  type: object
                maxItems: 32
                type: array
            type: object
          status:
            description: What the team uses. A parent's figures include its children's.
            properties:
              conditions:
                description: The resource's conditions. On a resource that users write,
                  `Accepted` says whether its spec is valid.
                items:
                  description: One aspect of a resource's state.
                  properties:
                    type:
                      description: What the condition is about.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: The cause, in CamelCase.
                      type: string
                    message:
                      description: The cause, as a sentence.
                      type: string
                    lastTransitionTime:
                      format: date-time
                      type: string
                      description: When `status` last changed.
                    observedGeneration:
                      type: integer
                      description: The generation of the resource that was judged.
                  required:
                  - type
                  - status
                  type: object
                type: array
              message:
                description: 'Any problem that the conditions `ParentValid`, `GuaranteeFits`
                  and `NamespacesExclusive` report, or else a

                  name in `spec.namespaces` that seems to be mistyped.'
                type: string
              missingNamespaces:
                description: The names in `spec.namespaces` that no namespace has.
                  Each is mistyped, or is yet to be created.
                items:
                  type: string
                type: array
              resources:
                description: 'What it has and uses of each resource. Its main accelerator
                  comes first, and then its other accelerators and the

                  resources in its quotas.'
                items:
                  description: One resource on all nodes together. CPU is in cores,
                    memory in bytes, and a share of a card is a fraction.
                  properties:
                    name:
                      description: The resource.
                      type: string
                    guarantee:
                      default: 0
                      description: What the team is guaranteed.
                      type: number
                    limit:
                      type: number
                      description: Its limit on all nodes together, if it has one.
                    used:
                      default: 0
                      description: What its pods use, and the room that is held for
                        them.
                      type: number
                    borrowed:
                      default: 0
                      description: The part of `used` that its own guarantee does
                        not cover.
                      type: number
                    fairShare:
                      default: 0
                      description: What it should have, given what every team runs
                        and has waiting.
                      type: number
                    pastUse:
                      default: 0
                      description: How much it has borrowed on average, less what
                        it left idle of its guarantee. Use from a week ago counts
                        half.
                      type: number
                  required:
                  - name
                  type: object
                type: array
              waitingGangs:
                default: 0
                description: How many of its gangs wait for room.
                type: integer
              domains:
                description: The whole racks or blocks that are promised to it. It
                  may take them back from any other team.
                items:
                  description: A domain that the team may take back from anyone.
                  properties:
                    name:
                      description: Its level and its name.
                      type: string
                    nodes:
                      description: Its nodes.
                      items:
                        type: string
                      type: array
                  required:
                  - name
                  type: object
                type: array
              gpuHours:
                additionalProperties:
                  type: number
                description: The accelerator-hours that it has used in each of the
                  last 24 months, by UTC month such as `2026-01`.
                type: object
              meteredAt:
                format: date-time
                type: string
                description: The time up to which `gpuHours` and `pastUse` are counted.
            type: object
          apiVersion:
            type: string
          kind:
            type: string
        type: object
