# Generated from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: deviceprofiles.huddle.dev
spec:
  group: huddle.dev
  scope: Cluster
  names:
    kind: DeviceProfile
    plural: deviceprofiles
    singular: deviceprofile
    categories:
    - huddle
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Chip
      type: string
      jsonPath: .spec.chipName
      priority: 0
    - name: AI cores
      type: integer
      jsonPath: .spec.aiCore
      priority: 0
    - name: Accepted
      type: string
      jsonPath: .status.conditions[?(@.type=="Accepted")].status
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: The partitions of fixed size into which one kind of Ascend NPU
          can be cut.
        properties:
          metadata:
            type: object
          spec:
            description: A chip and its partition templates.
            properties:
              chipName:
                description: 'The card type without `NPU-ASCEND-`, such as `310P3`.
                  This profile replaces whatever else Huddle knows of that

                  chip.'
                maxLength: 63
                minLength: 1
                type: string
              aiCore:
                description: The AI cores of a whole card.
                maximum: 4096
                minimum: 1
                type: integer
              aiCPU:
                default: 0
                description: The AI CPUs of a whole card.
                maximum: 4096
                minimum: 0
                type: integer
              templates:
                description: The partitions on offer. With none, only whole cards
                  are placed.
                items:
                  description: One size of partition.
                  properties:
                    name:
                      description: The name by which the device plugin knows it, such
                        as `vir04_3c`.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9_.-]+$
                      type: string
                    aiCore:
                      description: The AI cores that it takes.
                      maximum: 4096
                      minimum: 1
                      type: integer
                    aiCPU:
                      default: 0
                      description: The AI CPUs that it takes.
                      maximum: 4096
                      minimum: 0
                      type: integer
                  required:
                  - name
                  - aiCore
                  type: object
                maxItems: 64
                type: array
            required:
            - chipName
            - aiCore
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
