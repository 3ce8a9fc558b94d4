# Generated from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: latencymaps.huddle.dev
spec:
  group: huddle.dev
  scope: Cluster
  names:
    kind: LatencyMap
    plural: latencymaps
    singular: latencymap
    categories:
    - huddle
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Size
      type: integer
      jsonPath: .status.size
      priority: 0
    - name: Coverage
      type: integer
      jsonPath: .status.coverage
      priority: 0
    - name: Measured
      type: date
      jsonPath: .status.measuredAt
      priority: 0
    - name: Stale
      type: string
      jsonPath: .status.conditions[?(@.type=="Stale")].status
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Refreshed")].message
      priority: 0
    - name: Site label
      type: string
      jsonPath: .spec.siteLabel
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: Where the round-trip times between nodes or sites come from.
        properties:
          metadata:
            type: object
          spec:
            description: What is measured, by whom, and how often.
            properties:
              siteLabel:
                minLength: 1
                type: string
                description: 'The node label whose values name the rows and columns,
                  such as a region. Without it, they are the names of

                  nodes.'
              source:
                description: Where the times come from. Give exactly one.
                properties:
                  inline:
                    description: A matrix written here.
                    properties:
                      matrix:
                        description: CSV with names in its first row and column; or,
                          with `names`, bare rows of numbers.
                        maxLength: 200000
                        minLength: 1
                        type: string
                      names:
                        description: The name of each row of a bare matrix.
                        items:
                          type: string
                        type: array
                    required:
                    - matrix
                    type: object
                  configMap:
                    description: A matrix in a ConfigMap of Huddle's own namespace.
                    properties:
                      name:
                        description: The ConfigMap.
                        minLength: 1
                        type: string
                      key:
                        default: matrix
                        description: 'The entry with the matrix: CSV with names in
                          its first row and column, or bare rows of numbers.'
                        type: string
                      indexKey:
                        type: string
                        description: 'For a bare matrix, the entry with its index:
                          JSON that maps each name to its row, counted from 0.'
                    required:
                    - name
                    type: object
                  goldpinger:
                    description: A Goldpinger installation.
                    properties:
                      url:
                        description: Its Service, such as http://goldpinger.monitoring.svc:8080.
                          Huddle reads /check_all below it.
                        pattern: ^https?://[^\s/?#@]+(/[^\s?#]*)?$
                        type: string
                    required:
                    - url
                    type: object
                  probe:
                    description: Huddle's probe DaemonSet, which is installed apart.
                    properties:
                      samples:
                        default: 5
                        description: Round trips to each peer at each refresh. Their
                          median counts.
                        maximum: 20
                        minimum: 1
                        type: integer
                    type: object
                type: object
              refreshInterval:
                default: 1m
                description: How often the source is read. At least 1s.
                pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                type: string
              staleAfter:
                default: 10m
                description: Data that could not be renewed for this long is reported
                  as stale. It stays in use.
                pattern: ^(0|((\d{1,12}(?:\.\d{1,9})?)(ms|s|m|h|d))+)$
                type: string
            required:
            - source
            type: object
          status:
            description: How old and how complete the times are. The conditions are
              Accepted, Refreshed and Stale.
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
              measuredAt:
                format: date-time
                type: string
                description: When the oldest times in use were measured; for a written
                  matrix, when Huddle first read it.
              size:
                default: 0
                description: How many nodes or sites the data names.
                type: integer
              coverage:
                default: 0
                description: The percentage of pairs of the cluster's nodes or sites
                  with a known time, rounded down.
                type: integer
              missing:
                description: The first ten of the cluster's nodes or sites that have
                  no time to any other.
                items:
                  type: string
                type: array
              lastGood:
                maxLength: 700000
                type: string
                description: The last good data, compressed. Only Huddle reads it.
            type: object
          apiVersion:
            type: string
          kind:
            type: string
        required:
        - spec
        type: object
