# The kinds of workload that Huddle knows. `table.Entry` defines the fields, and docs/workloads.md explains them.

# Kubernetes
- {group: "", kind: Pod, plural: pods, reader: none, roles: [{path: "", template: ""}]}
- {group: "", kind: ReplicationController, plural: replicationcontrollers, reader: none, replacesPods: true, roles: [{}]}
- {group: apps, kind: ReplicaSet, plural: replicasets, reader: none, replacesPods: true, roles: [{}]}
- {group: apps, kind: Deployment, plural: deployments, reader: deployment, roles: [{}]}
- {group: apps, kind: StatefulSet, plural: statefulsets, reader: statefulset, replacesPods: true, roles: [{}]}
- group: batch
  kind: Job
  plural: jobs
  reader: job
  roles: [{}]
  podLabels: {workload: job-name}
  suspend: spec.suspend
  replacesPods: true
- group: batch
  kind: CronJob
  plural: cronjobs
  runs: [{path: spec.jobTemplate, apiVersion: batch/v1, kind: Job}]

# JobSet, LeaderWorkerSet and Volcano
- group: jobset.x-k8s.io
  kind: JobSet
  plural: jobsets
  reader: jobset
  roles: [{path: spec.replicatedJobs.*, template: template.spec.template}]
  podLabels: {workload: jobset.sigs.k8s.io/jobset-name}
  suspend: spec.suspend
  replacesPods: true
- group: leaderworkerset.x-k8s.io
  kind: LeaderWorkerSet
  plural: leaderworkersets
  reader: lws
  gangs: spec.replicas
  roles:
  - {path: spec.leaderWorkerTemplate, template: leaderTemplate}
  - {path: spec.leaderWorkerTemplate, template: workerTemplate}
  podLabels: {workload: leaderworkerset.sigs.k8s.io/name}
  replacesPods: true
- group: disaggregatedset.x-k8s.io
  kind: DisaggregatedSet
  plural: disaggregatedsets
  runs: [{path: spec.roles.*, apiVersion: leaderworkerset.x-k8s.io/v1, kind: LeaderWorkerSet, copies: spec.slices}]
  podLabels: {workload: disaggregatedset.x-k8s.io/name}
  unread: [spec.placementPolicy]
- group: batch.volcano.sh
  kind: Job
  plural: jobs
  reader: volcano
  roles: [{path: spec.tasks.*}]
  replacesPods: true

# Kubeflow's training operator
- &training
  group: kubeflow.org
  kind: PyTorchJob
  plural: pytorchjobs
  roles: [{path: spec.pytorchReplicaSpecs.*}]
  podLabels:
    <<: &labels
      workload: training.kubeflow.org/job-name
      role: training.kubeflow.org/replica-type
      index: training.kubeflow.org/replica-index
    selector: {training.kubeflow.org/operator-name: pytorchjob-controller}
  minWorkers: spec.elasticPolicy.minReplicas
  deadline: spec.runPolicy.activeDeadlineSeconds
  suspend: spec.runPolicy.suspend
  replacesPods: true
- {<<: *training, kind: TFJob, plural: tfjobs, roles: [{path: spec.tfReplicaSpecs.*}], podLabels: *labels}
- {<<: *training, kind: JAXJob, plural: jaxjobs, roles: [{path: spec.jaxReplicaSpecs.*}], podLabels: *labels}
- {<<: *training, kind: PaddleJob, plural: paddlejobs, roles: [{path: spec.paddleReplicaSpecs.*}], podLabels: *labels}
- {<<: *training, kind: XGBoostJob, plural: xgboostjobs, roles: [{path: spec.xgbReplicaSpecs.*}], podLabels: *labels}
- {<<: *training, kind: MPIJob, plural: mpijobs, roles: [{path: spec.mpiReplicaSpecs.*}], podLabels: *labels, reader: mpi}

# Kubeflow's Trainer and Spark operator
- group: trainer.kubeflow.org
  kind: TrainJob
  plural: trainjobs
  reader: trainjob
  podLabels: {workload: jobset.sigs.k8s.io/jobset-name}
  suspend: spec.suspend
  unread: [spec.podTemplateOverrides, spec.podSpecOverrides, spec.runtimePatches]
- &runtime
  group: trainer.kubeflow.org
  kind: TrainingRuntime
  plural: trainingruntimes
  reader: none
  roles: [{path: spec.template.spec.replicatedJobs.*, template: template.spec.template}]
- {<<: *runtime, kind: ClusterTrainingRuntime, plural: clustertrainingruntimes}
- group: sparkoperator.k8s.io
  kind: SparkApplication
  plural: sparkapplications
  reader: spark
  roles:
  - {path: spec.driver, container: spark-kubernetes-driver}
  - {path: spec.executor, container: spark-kubernetes-executor}
  podLabels: {workload: sparkoperator.k8s.io/app-name}
  unread: [spec.dynamicAllocation.enabled]

# KubeRay
- group: ray.io
  kind: RayCluster
  plural: rayclusters
  reader: ray
  roles: [{path: spec.headGroupSpec}, {path: spec.workerGroupSpecs.*}]
  podLabels: {workload: ray.io/cluster}
  suspend: spec.suspend
  replacesPods: true
- group: ray.io
  kind: RayJob
  plural: rayjobs
  runs: [{path: spec, spec: rayClusterSpec, apiVersion: ray.io/v1, kind: RayCluster, named: status.rayClusterName}]
  roles: [{template: submitterPodTemplate}]
  suspend: spec.suspend
  suspendNeeds: spec.shutdownAfterJobFinishes
- group: ray.io
  kind: RayService
  plural: rayservices
  runs:
  - {path: spec, spec: rayClusterConfig, apiVersion: ray.io/v1, kind: RayCluster, named: status.activeServiceStatus.rayClusterName}

# AppWrapper and Grove. The pods of Grove find their gang through its PodGang; see `podgroups`.
- group: workload.codeflare.dev
  kind: AppWrapper
  plural: appwrappers
  runs: [{path: spec.components.*.template}]
  podLabels: {workload: workload.codeflare.dev/appwrapper}
- group: grove.io
  kind: PodCliqueSet
  plural: podcliquesets
  reader: manifest
  gangs: spec.replicas
  roles: [{path: spec.template.cliques.*, replicas: spec.replicas, podSpec: spec.podSpec}]
  podLabels: {workload: app.kubernetes.io/part-of, index: grove.io/podclique-pod-index}
  unread:
  - spec.template.podCliqueScalingGroups
  - spec.template.topologyConstraint
  - spec.template.cliques.*.topologyConstraint
- {group: grove.io, kind: PodClique, plural: podcliques, reader: none, replacesPods: true}
