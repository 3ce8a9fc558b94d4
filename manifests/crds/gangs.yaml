# Generated from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gangs.huddle.dev
spec:
  group: huddle.dev
  scope: Namespaced
  names:
    kind: Gang
    plural: gangs
    singular: gang
    categories:
    - huddle
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
      priority: 0
    - name: Pods
      type: string
      jsonPath: .status.pods
      priority: 0
    - name: Spread
      type: string
      jsonPath: .status.spreadSummary
      priority: 0
    - name: Reason
      type: string
      jsonPath: .status.reason
      priority: 0
    - name: Queue
      type: integer
      jsonPath: .status.queuePosition
      priority: 0
    - name: Expected start
      type: string
      jsonPath: .status.expectedStart
      priority: 0
    - name: Optimal
      type: boolean
      jsonPath: .status.optimal
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: 'A gang is the pods of one job, which run together or not at
          all. Its Gang says where they run, or why they wait.

          Huddle writes it, and the workload owns it.'
        properties:
          metadata:
            type: object
          spec:
            description: Which pods the record is about.
            properties:
              workload:
                description: What the pods belong to.
                properties:
                  kind:
                    description: Its kind; `Pod` for bare pods.
                    type: string
                  name:
                    description: Its name.
                    type: string
                required:
                - kind
                - name
                type: object
              id:
                description: An opaque identity. It differs from that of every other
                  gang in the namespace, and of earlier runs.
                type: string
            required:
            - workload
            - id
            type: object
          status:
            description: Where the gang stands. The condition `Bound` is true while
              all its pods have nodes.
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
                default: Forming
                description: Forming, Waiting, Placed, Bound, Degraded or Withdrawn.
                  Later releases may add more.
                type: string
              reason:
                description: Why it is in this phase, in CamelCase. Later releases
                  may add reasons.
                type: string
              message:
                description: The reason as a sentence, with what would let the gang
                  run.
                type: string
              size:
                type: integer
                description: How many pods the gang has when whole.
              minSize:
                type: integer
                description: The fewest pods with which an elastic gang runs.
              resized:
                description: The last change in size of an elastic gang that is still
                  below its full size.
                properties:
                  cause:
                    description: Shrunk or Grown.
                    type: string
                  message:
                    description: What happened, and why.
                    type: string
                  time:
                    description: When it happened. The pause before the gang may grow
                      again counts from this time.
                    format: date-time
                    type: string
                required:
                - cause
                - time
                type: object
              pods:
                description: How many of its pods have nodes, out of its size. While
                  the gang waits, how many exist.
                type: string
              spread:
                additionalProperties:
                  type: integer
                description: How many blocks, racks and nodes the gang uses. Each
                  key is the node label of a level.
                type: object
              spreadSummary:
                description: The spread in words.
                type: string
              optimal:
                type: boolean
                description: Whether the spread was proven to be the least possible
                  when the gang was placed.
              lowerBound:
                additionalProperties:
                  type: integer
                description: A spread that no placement could have beaten. Spreads
                  are compared level by level, from the top.
                type: object
              solveSeconds:
                type: number
                description: How long the placement took to find.
              assignment:
                description: The node of each pod, compressed so that 10,000 pods
                  fit. `huddle explain` shows it.
                type: string
              victims:
                description: The pods of other jobs that must be stopped before this
                  gang can start.
                items:
                  description: A pod that is evicted to make room.
                  properties:
                    namespace:
                      description: Its namespace.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    uid:
                      description: Its UID.
                      type: string
                  required:
                  - namespace
                  - name
                  - uid
                  type: object
                type: array
              stopped:
                description: Set from when Huddle stops the gang until it starts again.
                  If it is moved, `assignment` is its destination.
                properties:
                  cause:
                    description: Preempted, Reclaimed, Moved or QuotaReturned. Later
                      releases may add more.
                    type: string
                  by:
                    description: The gang that took its place, as namespace/name.
                    type: string
                  message:
                    description: The cause as a sentence, with what happens next.
                    type: string
                  time:
                    description: When it was stopped.
                    format: date-time
                    type: string
                required:
                - cause
                - time
                type: object
              team:
                description: The Team whose quota it uses. If that Team drops the
                  namespace, it stays here until the run ends.
                type: string
              granted:
                description: How much room the gang has been given. Pods beyond this
                  wait in the queue like a new gang.
                properties:
                  pods:
                    default: 0
                    description: The number of pods.
                    type: integer
                  accelerators:
                    default: 0
                    description: The GPUs and other accelerators that those pods request.
                    type: integer
                type: object
              hold:
                description: 'The clock on room that is held for pods that do not
                  exist yet. It stays set after the policy''s `holdDeadline` has

                  passed.'
                properties:
                  since:
                    description: When the room was first held.
                    format: date-time
                    type: string
                  renewed:
                    description: When more of the gang's pods last started. The policy's
                      `holdDeadline` counts from this time.
                    format: date-time
                    type: string
                  pods:
                    default: 0
                    description: How many of its pods had started by then. The clock
                      is renewed only when this number rises.
                    type: integer
                required:
                - since
                - renewed
                type: object
              standing:
                description: The gang's age and priority in the queue. They are kept
                  when its workload replaces all its pods.
                properties:
                  since:
                    description: When its first pod was created. Its age in the queue
                      counts from here.
                    format: date-time
                    type: string
                  priority:
                    default: 0
                    description: The priority of its latest pods, which is also that
                      of the room kept for it.
                    type: integer
                  kueue:
                    default: false
                    description: Whether Kueue admits it. Such a gang keeps no room
                      while it is suspended.
                    type: boolean
                  graceRestoredAt:
                    format: date-time
                    type: string
                    description: When the gang will have its whole `restartGrace`
                      again. Grace that it has used comes back slowly.
                required:
                - since
                type: object
              absence:
                description: Set while room is kept for a gang that restarts or is
                  suspended.
                properties:
                  since:
                    description: When its last run ended.
                    format: date-time
                    type: string
                  emptied:
                    format: date-time
                    type: string
                    description: When the last pod of that run had gone. The policy's
                      `restartGrace` counts from this time.
                required:
                - since
                type: object
              reservation:
                description: The Reservation that it runs in. Either the gang named
                  it, or the Reservation's `fill` chose the gang.
                type: string
              spares:
                description: Idle nodes that are kept to replace its failed nodes.
                  A short or movable gang may be borrowing one.
                items:
                  type: string
                type: array
              heldNodes:
                description: The nodes that are kept for it as they come free, because
                  it has waited too long.
                items:
                  type: string
                type: array
              autoscale:
                description: Its request for new nodes, until it is bound. See the
                  policy's `autoscale`.
                properties:
                  phase:
                    description: Blocked (nothing is asked for now), Requesting, Requested
                      or Failed (nothing more will be asked for).
                    type: string
                  reason:
                    description: Why it is in this phase, in CamelCase. Later releases
                      may add reasons.
                    type: string
                  message:
                    description: The reason as a sentence.
                    type: string
                  kind:
                    description: ProvisioningRequest or CapacityBuffer.
                    type: string
                  name:
                    description: The request's name. Its objects have this as their
                      label `huddle.dev/node-request`.
                    type: string
                  lacking:
                    description: The pods that new nodes were asked for, in groups
                      of pods that are alike.
                    items:
                      description: Pods that are alike.
                      properties:
                        rank:
                          description: The number in the gang, counted from 0, of
                            one pod of the group.
                          minimum: 0
                          type: integer
                        count:
                          description: How many pods the group has.
                          minimum: 1
                          type: integer
                      required:
                      - rank
                      - count
                      type: object
                    maxItems: 32
                    type: array
                  countedOn:
                    description: Nodes that existed before the request, and are kept
                      for the gang's other pods.
                    items:
                      type: string
                    type: array
                  size:
                    description: All that the gang had to place when it asked. The
                      request is taken back if that shrinks.
                    properties:
                      pods:
                        default: 0
                        description: The number of pods.
                        type: integer
                      accelerators:
                        default: 0
                        description: The GPUs and other accelerators that those pods
                          request.
                        type: integer
                    type: object
                  requestedAt:
                    format: date-time
                    type: string
                    description: When it asked.
                  provisionedAt:
                    format: date-time
                    type: string
                    description: When the autoscaler was seen to have ordered the
                      nodes.
                  changedAt:
                    description: When the phase or the reason last changed.
                    format: date-time
                    type: string
                required:
                - phase
                - changedAt
                type: object
              expectedStart:
                format: date-time
                type: string
                description: When a waiting gang is expected to start, if the pods
                  that it waits for declare durations.
              queuePosition:
                type: integer
                description: A waiting gang's place in the queue, from 1. Beyond 20
                  it is rounded up to one significant digit.
              blockers:
                description: The gangs and pods in a waiting gang's way. At most 12
                  are listed, and the last to end comes first.
                items:
                  description: A gang or pod that must leave some nodes before this
                    gang can start on them.
                  properties:
                    namespace:
                      description: Its namespace.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    state:
                      description: Bound, Placed, Waiting (it has those nodes first),
                        Overdue (past its duration) or Stuck (terminating).
                      type: string
                    nodes:
                      description: The first 8 of the nodes that it must leave.
                      items:
                        type: string
                      type: array
                    cards:
                      description: The first 8 of the shared cards that it uses there.
                      items:
                        type: string
                      type: array
                    endsAt:
                      format: date-time
                      type: string
                      description: When it is expected to end.
                  required:
                  - namespace
                  - name
                  - state
                  type: object
                type: array
              remedies:
                description: Changes that would let a waiting gang start. Any one
                  of them is enough.
                items:
                  type: string
                type: array
              unmodelled:
                description: What the pods ask for that Huddle does not check. kube-scheduler
                  may still refuse a pod for it.
                items:
                  type: string
                type: array
              shadow:
                description: Set in shadow mode.
                properties:
                  planned:
                    description: Where Huddle would have put the job. It is absent
                      if Huddle would have kept the job waiting.
                    properties:
                      spread:
                        additionalProperties:
                          type: integer
                        description: Domains used, by the level's node label.
                        type: object
                      spreadSummary:
                        description: The spread in words.
                        type: string
                      nodes:
                        description: The first 256 of the nodes, in the order of the
                          ranks.
                        items:
                          type: string
                        type: array
                    type: object
                  actual:
                    description: Where the job went. It is absent until all its pods
                      are bound.
                    properties:
                      spread:
                        additionalProperties:
                          type: integer
                        description: Domains used, by the level's node label.
                        type: object
                      spreadSummary:
                        description: The spread in words.
                        type: string
                      nodes:
                        description: The first 256 of the nodes, in the order of the
                          ranks.
                        items:
                          type: string
                        type: array
                    type: object
                  comparedAt:
                    format: date-time
                    type: string
                    description: When the two were compared. `planned` uses the room
                      that was free then, and the job's own.
                  newestPod:
                    format: date-time
                    type: string
                    description: When the newest of the compared pods was created.
                      A later pod has the job compared again.
                type: object
              leaderEpoch:
                type: integer
                description: Which term of leadership wrote this. An operator that
                  finds another term checks that it still leads.
            type: object
          apiVersion:
            type: string
          kind:
            type: string
        required:
        - spec
        type: object
