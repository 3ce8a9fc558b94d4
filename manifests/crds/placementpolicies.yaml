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
        description: 'Settings for the pods that it selects: the network''s levels,
          default annotations, and what their gangs may do.'
        properties:
          metadata:
            type: object
          spec:
            description: Which pods the policy covers, and how they are placed.
            properties:
              levels:
                description: 'The tiers of the network, coarse to fine, such as block
                  and rack. `node` is always last, and need not be listed.

                  By default, Huddle detects the levels from the nodes'' labels.'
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
                      description: The node label that says which rack, block or other
                        domain of this level a node is in.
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
                description: The policy applies only to pods in namespaces with these
                  labels.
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
                description: The policy applies only to pods with these labels.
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
                description: 'The policy applies only to pods that name one of these
                  schedulers. The webhook hands such pods to the default

                  scheduler.'
                items:
                  type: string
                type: array
              nodeSelector:
                description: Pods under this policy are placed only on nodes with
                  these labels.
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
                description: 'Values for the `huddle.dev/` annotations that a pod
                  leaves out, such as `required-level: block`.'
                type: object
              solveTimeLimit:
                default: 2s
                description: How long Huddle may search for one gang's placement.
                  It can be at most 1m.
                pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                type: string
              bindDeadline:
                default: 5m
                description: How long kube-scheduler has to bind a pod to its chosen
                  node. Huddle then replaces the pod or reports it.
                pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                type: string
              holdDeadline:
                description: 'How long room is held for a gang''s pods that do not
                  exist yet. The time starts again whenever more of its pods

                  start, up to 48 times this long in all.'
                pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                type: string
              restartGrace:
                description: How long a gang keeps its nodes after its pods have all
                  gone, as in a restart or a suspension.
                pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                type: string
              pipelineWeight:
                default: 0.7
                description: 'For a gang with `pipeline-size`: how much it matters,
                  from 0 to 1, that each pipeline''s pods are close together.

                  The rest of the weight goes to its data-parallel groups.'
                maximum: 1
                minimum: 0
                type: number
              preemption:
                default: false
                description: Lets a waiting gang stop gangs and pods of lower priority,
                  and take their place.
                type: boolean
              maxMovesPerHour:
                description: 'How many gangs with a `restart-cost` Huddle may move
                  for a better placement in any hour, over the whole cluster.

                  0 turns these moves off.'
                maximum: 1000
                minimum: 0
                type: integer
              minRunTime:
                pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                type: string
                description: How long a gang under this policy runs before Huddle
                  may preempt or move it.
              starvation:
                description: Keeps nodes for gangs that have waited too long. Without
                  this, later gangs may pass a waiting gang for ever.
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
                description: 'Asks an autoscaler for the nodes that a waiting gang
                  lacks. Only namespaces that `namespaceSelector` selects may

                  ask. Without this, no nodes are asked for.'
                properties:
                  provisioningClass:
                    description: 'The class of the ProvisioningRequest, or `buffer.x-k8s.io/active-capacity`
                      to use CapacityBuffers. By default,

                      Huddle uses the API that is installed.'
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
                description: Huddle only records, on a Gang, where each job would
                  have gone. This covers jobs without the gate too.
                type: boolean
              edge:
                description: Settings for pods with latency bounds.
                properties:
                  cloudNodeSelector:
                    description: Pods with no latency bound prefer these nodes, which
                      leaves the edge nodes free.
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
                    description: 'Lets Huddle evict a pod that is no longer within
                      its latency bound, and move others to make room for a pod that

                      has a bound.'
                    type: boolean
                  moveAfter:
                    default: 5m
                    description: How long a pod must stay out of its bound before
                      it is moved. A longer time ignores more brief changes.
                    pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                    type: string
                type: object
            type: object
          status:
            description: Written by Huddle.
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
            type: object
          apiVersion:
            type: string
          kind:
            type: string
        type: object
