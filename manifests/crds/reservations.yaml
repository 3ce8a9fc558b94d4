# Generated from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reservations.huddle.dev
spec:
  group: huddle.dev
  scope: Cluster
  names:
    kind: Reservation
    plural: reservations
    singular: reservation
    categories:
    - huddle
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
      priority: 0
    - name: Namespaces
      type: string
      jsonPath: .spec.namespaces
      priority: 0
    - name: Nodes
      type: integer
      jsonPath: .status.size
      priority: 0
    - name: In use
      type: integer
      jsonPath: .status.nodesInUse
      priority: 0
    - name: Start
      type: string
      jsonPath: .spec.start
      priority: 0
    - name: End
      type: string
      jsonPath: .spec.end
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
        description: Nodes set aside for some namespaces during a window of time.
        properties:
          metadata:
            type: object
          spec:
            description: Which nodes, when, and for whom.
            properties:
              nodeNames:
                description: The nodes, by name. Give either this or `nodeCount`.
                  For maintenance, give this or `nodeSelector`.
                items:
                  type: string
                type: array
              nodeCount:
                maximum: 10000
                minimum: 1
                type: integer
                description: How many nodes Huddle picks. It takes them from as few
                  blocks and racks as it can.
              nodeSelector:
                description: 'The nodes that Huddle picks must have these labels.
                  By default, it picks nodes with accelerators, if there are

                  any.'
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
                          enum:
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
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                type: object
              requiredLevel:
                type: string
                description: The nodes that Huddle picks must all be in one domain
                  of this level, such as one `rack`.
              start:
                format: date-time
                type: string
                description: When the reservation starts. By default, it starts at
                  once.
              end:
                format: date-time
                type: string
                description: When it ends. By default, it never does. Pods that still
                  run then are left alone.
              namespaces:
                description: The namespaces whose gangs may use the nodes. Required,
                  except for maintenance.
                items:
                  type: string
                type: array
              maintenance:
                description: 'Makes this a maintenance window. Every node that is
                  named or selected is to be empty by `start`, and no gang may

                  use it.'
                type: boolean
              taint:
                default: false
                description: Taints the nodes during the window, which is the only
                  way to keep off pods that bypass Huddle.
                type: boolean
              fill:
                description: Keeps the nodes busy with waiting gangs of `namespaces`,
                  even if they do not name the reservation.
                properties:
                  order:
                    description: 'Classes of job, the most urgent first. A class is
                      a prefix of job names. If this is given, a job that is in no

                      class is not taken.'
                    items:
                      type: string
                    type: array
                  extraNodes:
                    default: 0
                    description: How many nodes' worth of jobs may queue for the reservation
                      beyond its size.
                    minimum: 0
                    type: integer
                  promote:
                    description: Rules that move a class to second place in `order`
                      while many of its jobs wait. They apply in turn.
                    items:
                      description: Moves a class to second place while its backlog
                        is large.
                      properties:
                        class:
                          description: The class that moves.
                          type: string
                        over:
                          description: The class that it is compared with. The rule
                            has no effect while no job of this class waits.
                          type: string
                        ratio:
                          description: The class moves while it has more than this
                            many waiting jobs for each waiting job of `over`.
                          minimum: 0
                          type: number
                      required:
                      - class
                      - over
                      - ratio
                      type: object
                    type: array
                type: object
            type: object
          status:
            description: Which nodes are reserved, and how they are used.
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
              phase:
                description: Pending (no nodes yet), Scheduled, Active, Expired or
                  Refused. Later releases may add more.
                type: string
              message:
                description: Why it is pending, refused or short of nodes, or who
                  is in the way of maintenance.
                type: string
              nodes:
                description: The reserved nodes.
                items:
                  type: string
                type: array
              size:
                default: 0
                description: How many nodes are reserved.
                type: integer
              nodesInUse:
                default: 0
                description: How many of them run a gang.
                type: integer
              remaining:
                description: 'For maintenance: who will still be on the nodes at `start`.
                  At most 100 are listed.'
                items:
                  description: A gang or pod on a maintenance window's nodes, which
                    will not have ended when the window opens.
                  properties:
                    namespace:
                      description: Its namespace.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    nodes:
                      description: The first 8 of its nodes that are in the window.
                      items:
                        type: string
                      type: array
                    endsAt:
                      format: date-time
                      type: string
                      description: When it is expected to end.
                    movesAt:
                      format: date-time
                      type: string
                      description: When Huddle will move it.
                    message:
                      description: Why it is not moved in time.
                      type: string
                  required: &id001
                  - namespace
                  - name
                  type: object
                type: array
              moving:
                description: 'For maintenance: the gangs that Huddle will move in
                  time, if they have another place then.'
                items:
                  description: A gang or pod on a maintenance window's nodes, which
                    will not have ended when the window opens.
                  properties:
                    namespace:
                      description: Its namespace.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    nodes:
                      description: The first 8 of its nodes that are in the window.
                      items:
                        type: string
                      type: array
                    endsAt:
                      format: date-time
                      type: string
                      description: When it is expected to end.
                    movesAt:
                      format: date-time
                      type: string
                      description: When Huddle will move it.
                    message:
                      description: Why it is not moved in time.
                      type: string
                  required: *id001
                  type: object
                type: array
            type: object
          apiVersion:
            type: string
          kind:
            type: string
        required:
        - spec
        type: object
