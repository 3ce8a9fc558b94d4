# Generated from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: networkprofiles.huddle.dev
spec:
  group: huddle.dev
  scope: Cluster
  names:
    kind: NetworkProfile
    plural: networkprofiles
    singular: networkprofile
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
    - name: Extends
      type: string
      jsonPath: .spec.extends
      priority: 0
    - name: Sidecar
      type: string
      jsonPath: .spec.sidecar.name
      priority: 0
    - name: Description
      type: string
      jsonPath: .spec.description
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: What a GPU fabric needs added to a pod. It overrides a built-in
          profile of the same name.
        properties:
          metadata:
            type: object
          spec:
            description: What is added to each pod that has a GPU.
            properties:
              description:
                description: The fabric and the machines that the profile is for.
                type: string
              extends:
                type: string
                description: A built-in profile to start from. Entries of the same
                  key, name or mount path replace its own.
              namespaceSelector:
                description: 'The namespaces in which the webhook may apply it. By
                  default, those labelled

                  huddle.dev/network-profiles=allowed.'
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
              parameters:
                additionalProperties:
                  x-kubernetes-int-or-string: true
                description: Values for `{{name}}` in the profile's text. `{{name[0]}}`
                  is the first of a list with commas.
                type: object
              gpuResources:
                description: A container that asks for one of these resources is a
                  GPU container. The default is nvidia.com/gpu.
                items:
                  type: string
                type: array
              gpuClaims:
                description: A container that uses a resource claim with one of these
                  names is also a GPU container.
                items:
                  type: string
                type: array
              gpusPerPod:
                minimum: 1
                type: integer
                description: How many GPUs the profile's values assume. A pod with
                  another number draws a warning.
              annotations:
                additionalProperties:
                  type: string
                description: Annotations for the pod.
                type: object
              volumes:
                description: Volumes for the pod, each with a name and one source.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              tolerations:
                description: Tolerations for the pod.
                items:
                  description: Lets the pod onto nodes with a taint.
                  properties:
                    key:
                      type: string
                      description: The taint's key.
                    operator:
                      default: Equal
                      description: Whether the value must match.
                      enum:
                      - Equal
                      - Exists
                      type: string
                    value:
                      type: string
                      description: The taint's value.
                    effect:
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                      description: The taint's effect. By default, every effect is
                        tolerated.
                    tolerationSeconds:
                      type: integer
                      description: How long the pod stays after a NoExecute taint
                        appears.
                  type: object
                type: array
              resourceClaims:
                description: Resource claims for the pod. Each GPU container uses
                  all of them.
                items:
                  additionalProperties:
                    type: string
                  type: object
                type: array
              sidecar:
                description: A container that runs beside the workload.
                properties:
                  env:
                    description: Environment variables.
                    items:
                      description: An environment variable.
                      properties:
                        name:
                          description: The variable's name.
                          minLength: 1
                          type: string
                        value:
                          type: string
                          description: Its value.
                        valueFrom:
                          type: object
                          description: Where its value comes from, as in a pod.
                          x-kubernetes-preserve-unknown-fields: true
                        onConflict:
                          default: Keep
                          description: 'If the container sets another value: keep
                            that, refuse the pod, or append this one after a colon.'
                          enum: &id001
                          - Keep
                          - Fail
                          - Append
                          type: string
                      required: &id002
                      - name
                      type: object
                    type: array
                  volumeMounts:
                    description: Mounts of the profile's volumes.
                    items:
                      description: Where a container sees one of the profile's volumes.
                      properties:
                        name:
                          description: The volume.
                          pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                          type: string
                        mountPath:
                          description: The absolute path in the container.
                          pattern: ^/
                          type: string
                        subPath:
                          type: string
                          description: The part of the volume to mount.
                        readOnly:
                          type: boolean
                          description: Forbids writing.
                        mountPropagation:
                          enum: &id003
                          - None
                          - HostToContainer
                          - Bidirectional
                          type: string
                          description: As in a pod.
                        onConflict:
                          default: Fail
                          description: 'If the container mounts something else at
                            this path: keep that, or refuse the pod.'
                          enum: &id004
                          - Keep
                          - Fail
                          type: string
                      required: &id005
                      - name
                      - mountPath
                      type: object
                    type: array
                  resources:
                    description: Requests and limits.
                    properties:
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        description: What placement sets aside.
                        type: object
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        description: What the container may use.
                        type: object
                    type: object
                  name:
                    pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                    type: string
                    description: The container's name. Required unless inherited.
                  image:
                    type: string
                    description: Its image. Required unless inherited.
                  native:
                    default: true
                    description: 'Runs the sidecar as an init container that restarts,
                      so that Jobs can finish. If false, it is a plain

                      container.'
                    type: boolean
                  imagePullPolicy:
                    enum:
                    - Always
                    - IfNotPresent
                    - Never
                    type: string
                    description: When the image is pulled.
                  command:
                    items:
                      type: string
                    type: array
                    description: The entry point.
                  args:
                    items:
                      type: string
                    type: array
                    description: Its arguments.
                  ports:
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                    description: The ports it listens on.
                  securityContext:
                    type: object
                    description: Its privileges.
                    x-kubernetes-preserve-unknown-fields: true
                  startupProbe:
                    type: object
                    description: The workload's containers wait until a native sidecar
                      passes this.
                    x-kubernetes-preserve-unknown-fields: true
                  readinessProbe:
                    type: object
                    description: The pod is ready only while this passes.
                    x-kubernetes-preserve-unknown-fields: true
                  livenessProbe:
                    type: object
                    description: The sidecar is restarted when this fails.
                    x-kubernetes-preserve-unknown-fields: true
                  lifecycle:
                    type: object
                    description: Hooks for its start and end.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              gpuContainers:
                description: What each container that asks for a GPU is given.
                properties:
                  env:
                    description: Environment variables.
                    items:
                      description: An environment variable.
                      properties:
                        name:
                          description: The variable's name.
                          minLength: 1
                          type: string
                        value:
                          type: string
                          description: Its value.
                        valueFrom:
                          type: object
                          description: Where its value comes from, as in a pod.
                          x-kubernetes-preserve-unknown-fields: true
                        onConflict:
                          default: Keep
                          description: 'If the container sets another value: keep
                            that, refuse the pod, or append this one after a colon.'
                          enum: *id001
                          type: string
                      required: *id002
                      type: object
                    type: array
                  volumeMounts:
                    description: Mounts of the profile's volumes.
                    items:
                      description: Where a container sees one of the profile's volumes.
                      properties:
                        name:
                          description: The volume.
                          pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                          type: string
                        mountPath:
                          description: The absolute path in the container.
                          pattern: ^/
                          type: string
                        subPath:
                          type: string
                          description: The part of the volume to mount.
                        readOnly:
                          type: boolean
                          description: Forbids writing.
                        mountPropagation:
                          enum: *id003
                          type: string
                          description: As in a pod.
                        onConflict:
                          default: Fail
                          description: 'If the container mounts something else at
                            this path: keep that, or refuse the pod.'
                          enum: *id004
                          type: string
                      required: *id005
                      type: object
                    type: array
                  resources:
                    description: Requests and limits.
                    properties:
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        description: What placement sets aside.
                        type: object
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        description: What the container may use.
                        type: object
                    type: object
                  capabilities:
                    description: Linux capabilities to add, such as IPC_LOCK.
                    items:
                      type: string
                    type: array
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
        required:
        - spec
        type: object
