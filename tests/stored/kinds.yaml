# A kind of workload that an administrator has added.
apiVersion: v1
kind: ConfigMap
metadata: {name: huddle-kinds, namespace: huddle-system}
data:
  solver: |
    group: example.com
    kind: Solver
    plural: solvers
    roles:
    - {path: spec.main, name: main, replicas: "", podSpec: pod}
    - {path: spec.helpers.*, replicas: count, template: pods, container: helper}
    podLabels: {workload: example.com/name, role: example.com/role, index: example.com/index, selector: {app: solver}}
    staged: true
    replacesPods: true
    deadline: spec.seconds
    suspend: spec.suspend
    unread: [spec.placement]
  sweep: |
    group: example.com
    kind: Sweep
    plural: sweeps
    runs: [{path: spec, spec: job, apiVersion: batch/v1, kind: Job, copies: spec.trials, named: status.job}]
