# Generated from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: placementpolicies.huddle.dev
spec:
  group: huddle.dev
  scope: Cluster
  names:
    kind: PlacementPolicy
    plural: placementpolicies
    singular: placementpolicy
    categories:
    - huddle
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Accepted
      type: string
      jsonPath: .status.conditions[?(@.type=="Accepted")].status
      priority: 0
    - name: Preemption
      type: boolean
      jsonPath: .spec.preemption
      priority: 0
    - name: Shadow
      type: boolean
      jsonPath: .spec.shadow
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: The network's levels, and how the selected pods are placed on
          them.
        properties:
          metadata:
            type: object
          spec:
            description: Which pods the policy covers, and how they are placed.
            properties:
              levels:
                description: 'The tiers, coarse to fine. `node` is always last and
                  need not be listed. Empty: detected.'
                items:
                  description: One tier of the network.
                  properties:
                    name:
                      description: What annotations and messages call it, such as
                        `rack`.
                      maxLength: 63
                      minLength: 1
                      type: string
                    nodeLabel:
                      description: The node label whose value names the domain.
                      maxLength: 317
                      minLength: 1
                      type: string
                  required:
                  - name
                  - nodeLabel
                  type: object
                maxItems: 8
                type: array
              namespaceSelector:
                description: Covers only pods in namespaces with these labels.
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
              podSelector:
                description: Covers only pods with these labels.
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
              schedulerNames:
                description: Covers only pods that name one of these schedulers. The
                  webhook hands them to the default one.
                items:
                  type: string
                type: array
              nodeSelector:
                description: The covered pods use only these nodes.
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
              defaults:
                additionalProperties:
                  type: string
                description: 'Values for annotations that a pod leaves out, by key,
                  such as `required-level: block`.'
                type: object
              solveTimeLimit:
                default: 2s
                description: The longest one solve may take, at most 1m. Other gangs
                  wait meanwhile.
                pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                type: string
              bindDeadline:
                default: 5m
                description: How long a pinned pod may stay unbound before Huddle
                  repairs or reports it.
                pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                type: string
              holdDeadline:
                default: 30m
                description: How long room is held for pods that do not exist. Progress
                  renews it, up to 48 times as long in all.
                pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                type: string
              restartGrace:
                default: 2m
                description: How long room and holds are kept for a gang whose pods
                  have all gone while its workload lives on.
                pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                type: string
              pipelineWeight:
                default: 0.7
                description: 'With `pipeline-size`: the weight of the worst pipeline''s
                  spread. Data-parallel groups get the rest.'
                maximum: 1
                minimum: 0
                type: number
              preemption:
                default: false
                description: Lets a gang evict gangs and pods of lower priority.
                type: boolean
              maxMovesPerHour:
                default: 20
                description: 'How many gangs with a `restart-cost` Huddle may move
                  in any hour, over the whole cluster. 0: none.'
                maximum: 1000
                minimum: 0
                type: integer
              minRunTime:
                pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                type: string
                description: How long a gang under this policy runs before Huddle
                  may preempt or move it.
              starvation:
                description: 'Holds room for gangs that have waited too long. Unset:
                  a waiting gang blocks nobody.'
                properties:
                  after:
                    description: How long a gang waits before room is held for it.
                    pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                    type: string
                  minPods:
                    default: 1
                    description: Only gangs of this many pods or more hold room. They
                      then go ahead of smaller ones of their priority.
                    minimum: 1
                    type: integer
                  maxHolds:
                    default: 4
                    description: How many waiting gangs may hold room at once. More
                      holds cost planning time and utilisation.
                    maximum: 32
                    minimum: 1
                    type: integer
                required:
                - after
                type: object
              autoscale:
                description: 'Asks for new nodes for gangs of the namespaces that
                  `namespaceSelector` selects. Unset: none are asked for.'
                properties:
                  provisioningClass:
                    description: 'A ProvisioningRequest''s class, or `buffer.x-k8s.io/active-capacity`
                      for a CapacityBuffer. Empty: detected.'
                    maxLength: 253
                    type: string
                  parameters:
                    additionalProperties:
                      maxLength: 255
                      type: string
                    description: The parameters of the ProvisioningRequest.
                    maxProperties: 100
                    type: object
                  after:
                    default: 1m
                    description: How long a gang waits before nodes are asked for.
                    pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                    type: string
                  timeout:
                    default: 30m
                    description: How long a request stays open, and so how long free
                      nodes are kept for its gang.
                    pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                    type: string
                type: object
              shadow:
                default: false
                description: Plans and records on the Gang, but touches no pod.
                type: boolean
              edge:
                description: Settings for pods with latency bounds.
                properties:
                  cloudNodeSelector:
                    description: Pods with no bound prefer these nodes, which leaves
                      the edge free.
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
                  movePods:
                    default: false
                    description: Evict a pod that has drifted out of bounds, and move
                      others to make room for a bounded pod.
                    type: boolean
                  moveAfter:
                    default: 5m
                    description: How long a pod must stay out of bounds before it
                      is moved. Longer damps flapping.
                    pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                    type: string
                type: object
            type: object
          status:
            description: Written by Huddle.
            properties:
              conditions:
                description: On a resource that users write, `Accepted` says whether
                  its spec is valid.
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
            type: object
          apiVersion:
            type: string
          kind:
            type: string
        type: object
