# Limits that RBAC cannot express. See docs/security.md. They need Kubernetes 1.30 or later.
# An expression with indented lines is written with `|-`, because kustomize would add blank lines to one with `>-`.
---
# A Gang holds room and names pods to evict, so a Role in one namespace is not enough to write one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: huddle-gangs
  labels: {app.kubernetes.io/name: huddle}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [huddle.dev], apiVersions: ["*"], resources: [gangs], operations: [CREATE, UPDATE]}
  matchConditions:
  # The operator would pass the check below. This only spares its many writes the cost.
  - name: not-the-operator
    expression: request.userInfo.username != 'system:serviceaccount:huddle-system:huddle'
  variables:
  - name: harmless
    expression: |-
      request.operation == 'UPDATE' &&
      object.?spec == oldObject.?spec &&
      object.?status == oldObject.?status &&
      ['huddle.dev/make-room', 'huddle.dev/move-to'].all(key,
        object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key])
  validations:
  # A check that names no namespace asks about all of them.
  - expression: >-
      variables.harmless ||
      authorizer.group('huddle.dev').resource('gangs').check('update').allowed() ||
      authorizer.group('huddle.dev').resource('gangs').check('patch').allowed()
    reason: Forbidden
    message: >-
      only those who may write Gangs in all namespaces can create a Gang,
      or change its spec, its status, or its huddle.dev/make-room and huddle.dev/move-to annotations
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: huddle-gangs
  labels: {app.kubernetes.io/name: huddle}
spec: {policyName: huddle-gangs, validationActions: [Deny]}
---
# The operator pins and ungates pods. It must not be able to change what they run, or who owns them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: huddle-pods
  labels: {app.kubernetes.io/name: huddle}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
  - name: the-operator
    expression: request.userInfo.username == 'system:serviceaccount:huddle-system:huddle'
  variables:
  - {name: now, expression: "object.metadata.?annotations.orValue({})"}
  - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
  - name: changedAnnotations
    expression: >-
      variables.now.filter(key, !(key in variables.before) || variables.before[key] != variables.now[key]) +
      variables.before.filter(key, !(key in variables.now))
  validations:
  - expression: >-
      object.metadata.?labels == oldObject.metadata.?labels &&
      object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
      object.metadata.?finalizers == oldObject.metadata.?finalizers
    reason: Forbidden
    message: Huddle may not change a pod's labels, owners or finalizers
  # Kubernetes itself refuses changes to the rest of the spec.
  - expression: |-
      object.spec.containers == oldObject.spec.containers &&
      object.spec.?initContainers == oldObject.spec.?initContainers &&
      object.spec.?activeDeadlineSeconds == oldObject.spec.?activeDeadlineSeconds &&
      object.spec.?terminationGracePeriodSeconds == oldObject.spec.?terminationGracePeriodSeconds &&
      object.spec.?nodeSelector == oldObject.spec.?nodeSelector &&
      object.spec.?tolerations.orValue([]).all(each,
        each.?key.orValue('') == 'huddle.dev/reserved' || each in oldObject.spec.?tolerations.orValue([]))
    reason: Forbidden
    message: Huddle may change only a pod's scheduling gates, its node affinity and its toleration of huddle.dev/reserved
  - expression: |-
      variables.changedAnnotations.all(key,
        key in ['huddle.dev/released-gate', 'huddle.dev/pinned-at', 'devices.huddle.dev/stalled'] ||
        key.startsWith('hami.io/') || key.startsWith('huawei.com/'))
    reason: Forbidden
    message: Huddle may change only its own annotations of a pod, and those of the device plugins
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: huddle-pods
  labels: {app.kubernetes.io/name: huddle}
spec: {policyName: huddle-pods, validationActions: [Deny]}
---
# The operator taints reserved nodes, protects promised ones, takes the device plugins' locks, and lists the shares of cards.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: huddle-nodes
  labels: {app.kubernetes.io/name: huddle}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status], operations: [UPDATE]}
  matchConditions:
  - name: the-operator
    expression: request.userInfo.username == 'system:serviceaccount:huddle-system:huddle'
  variables:
  # For each part of the node, the keys that were added, changed or removed.
  - name: changed
    expression: |-
      [
        [dyn(object.metadata.?annotations.orValue({})), dyn(oldObject.metadata.?annotations.orValue({}))],
        [dyn(object.spec), dyn(oldObject.spec)],
        [dyn(object.status), dyn(oldObject.status)],
        [dyn(object.status).?capacity.orValue({}), dyn(oldObject.status).?capacity.orValue({})],
        [dyn(object.status).?allocatable.orValue({}), dyn(oldObject.status).?allocatable.orValue({})]
      ].map(pair,
        pair[0].filter(key, !(key in pair[1]) || pair[0][key] != pair[1][key]) +
        pair[1].filter(key, !(key in pair[0])))
  - {name: annotations, expression: "variables.changed[0]"}
  - {name: spec, expression: "variables.changed[1]"}
  - {name: status, expression: "variables.changed[2]"}
  - {name: resources, expression: "variables.changed[3] + variables.changed[4]"}
  - name: protections
    expression: "['cluster-autoscaler.kubernetes.io/scale-down-disabled', 'karpenter.sh/do-not-disrupt']"
  # The protections that are listed as Huddle's, after the change and before it.
  - name: own
    expression: |-
      [dyn(object), dyn(oldObject)].map(each,
        string(each.metadata.?annotations[?'huddle.dev/protected'].orValue('')).split(','))
  validations:
  - expression: |-
      object.metadata.?labels == oldObject.metadata.?labels &&
      object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
      object.metadata.?finalizers == oldObject.metadata.?finalizers &&
      variables.annotations.all(key,
        key in ['hami.io/mutex.lock', 'vnpu/mutex.lock', 'vxpu', 'huddle.dev/protected'] || key in variables.protections)
    reason: Forbidden
    message: of a node's metadata, Huddle may change only the device plugins' locks and the protections from scale-down
  - expression: |-
      variables.protections.all(key,
        key in variables.own[1] ||
        (oldObject.metadata.?annotations[?key].hasValue() ?
          !(key in variables.annotations) && !(key in variables.own[0]) :
          (key in variables.annotations) == (key in variables.own[0])))
    reason: Forbidden
    message: Huddle must list a protection that it sets in huddle.dev/protected, and may not touch one that someone else set
  - expression: >-
      variables.spec.all(key, key == 'taints') &&
      object.spec.?taints.orValue([]).filter(each, each.key != 'huddle.dev/reserved' || each.effect != 'NoSchedule') ==
      oldObject.spec.?taints.orValue([]).filter(each, each.key != 'huddle.dev/reserved')
    reason: Forbidden
    message: of a node's spec, Huddle may change only the taint huddle.dev/reserved, with the effect NoSchedule
  - expression: |-
      variables.status.all(key, key in ['capacity', 'allocatable']) &&
      variables.resources.all(name,
        name in ['nvidia.com/gpumem', 'nvidia.com/gpumem-percentage', 'nvidia.com/gpucores', 'nvidia.com/priority'] ||
        name.matches('^huawei[.]com/(v[gn]pu-(cores|memory[.]1Gi)|vnpu-type[.].*)$'))
    reason: Forbidden
    message: of a node's status, Huddle may change only the resources that describe a share of a card
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: huddle-nodes
  labels: {app.kubernetes.io/name: huddle}
spec: {policyName: huddle-nodes, validationActions: [Deny]}
---
# The operator tells a Volcano PodGroup why its gang waits.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: huddle-podgroups
  labels: {app.kubernetes.io/name: huddle}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [scheduling.volcano.sh], apiVersions: ["*"], resources: [podgroups], operations: [UPDATE]}
  matchConditions:
  - name: the-operator
    expression: request.userInfo.username == 'system:serviceaccount:huddle-system:huddle'
  variables:
  - {name: now, expression: "object.?status.orValue({})"}
  - {name: before, expression: "oldObject.?status.orValue({})"}
  validations:
  - expression: |-
      object.metadata.?labels == oldObject.metadata.?labels &&
      object.metadata.?annotations == oldObject.metadata.?annotations &&
      object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
      object.metadata.?finalizers == oldObject.metadata.?finalizers &&
      object.?spec == oldObject.?spec &&
      [variables.now, variables.before].all(status,
        status.all(key, key == 'conditions' || variables.now[?key] == variables.before[?key]))
    reason: Forbidden
    message: Huddle may change only a PodGroup's status.conditions
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: huddle-podgroups
  labels: {app.kubernetes.io/name: huddle}
spec: {policyName: huddle-podgroups, validationActions: [Deny]}
---
# The operator suspends and resumes workloads. It must not be able to change what they run.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: huddle-workloads
  labels: {app.kubernetes.io/name: huddle}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [batch], apiVersions: ["*"], resources: [jobs], operations: [UPDATE]}
    - {apiGroups: [jobset.x-k8s.io], apiVersions: ["*"], resources: [jobsets], operations: [UPDATE]}
    - {apiGroups: [trainer.kubeflow.org], apiVersions: ["*"], resources: [trainjobs], operations: [UPDATE]}
    - apiGroups: [kubeflow.org]
      apiVersions: ["*"]
      resources: [pytorchjobs, mpijobs, tfjobs, jaxjobs, paddlejobs, xgboostjobs]
      operations: [UPDATE]
    - {apiGroups: [ray.io], apiVersions: ["*"], resources: [rayclusters, rayjobs], operations: [UPDATE]}
    - {apiGroups: [kueue.x-k8s.io], apiVersions: ["*"], resources: [workloads], operations: [UPDATE]}
  matchConditions:
  - name: the-operator
    expression: request.userInfo.username == 'system:serviceaccount:huddle-system:huddle'
  variables:
  # For each part of the workload, the keys that were added, changed or removed.
  - name: changed
    expression: |-
      [
        [dyn(object.metadata.?labels.orValue({})), dyn(oldObject.metadata.?labels.orValue({}))],
        [dyn(object.metadata.?annotations.orValue({})), dyn(oldObject.metadata.?annotations.orValue({}))],
        [dyn(object.spec), dyn(oldObject.spec)],
        [dyn(object.spec).?runPolicy.orValue({}), dyn(oldObject.spec).?runPolicy.orValue({})],
        [dyn(object).?status.orValue({}), dyn(oldObject).?status.orValue({})]
      ].map(pair,
        pair[0].filter(key, !(key in pair[1]) || pair[0][key] != pair[1][key]) +
        pair[1].filter(key, !(key in pair[0])))
  # Whether it is stopped, after the change and before it.
  - name: stopped
    expression: |-
      [dyn(object.spec), dyn(oldObject.spec)].map(spec,
        spec.?suspend.orValue(false) == true || spec.?runPolicy.?suspend.orValue(false) == true ||
        spec.?active.orValue(true) == false)
  - name: marked
    expression: "[dyn(object), dyn(oldObject)].map(each, each.metadata.?labels[?'huddle.dev/stopped'].hasValue())"
  validations:
  - expression: >-
      object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
      object.metadata.?finalizers == oldObject.metadata.?finalizers &&
      variables.changed[0].all(key, key == 'huddle.dev/stopped') &&
      variables.changed[1].all(key, key == 'huddle.dev/stopped-gang') &&
      variables.changed[2].all(key, key in ['suspend', 'active', 'runPolicy']) &&
      variables.changed[3].all(key, key == 'suspend') &&
      variables.changed[4].size() == 0
    reason: Forbidden
    message: Huddle may only suspend and resume a workload, and set its own marks on it
  - expression: >-
      variables.stopped[1] ? variables.marked[1] : variables.stopped[0] == variables.marked[0]
    reason: Forbidden
    message: Huddle must mark a workload that it suspends, and may not touch one that someone else has suspended
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: huddle-workloads
  labels: {app.kubernetes.io/name: huddle}
spec: {policyName: huddle-workloads, validationActions: [Deny]}
---
# Huddle resumes what has its mark, so nobody else may set that mark. Anyone who can edit the workload may remove it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: huddle-marks
  labels: {app.kubernetes.io/name: huddle}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [batch], apiVersions: ["*"], resources: [jobs], operations: [UPDATE]}
    - {apiGroups: [jobset.x-k8s.io], apiVersions: ["*"], resources: [jobsets], operations: [UPDATE]}
    - {apiGroups: [trainer.kubeflow.org], apiVersions: ["*"], resources: [trainjobs], operations: [UPDATE]}
    - apiGroups: [kubeflow.org]
      apiVersions: ["*"]
      resources: [pytorchjobs, mpijobs, tfjobs, jaxjobs, paddlejobs, xgboostjobs]
      operations: [UPDATE]
    - {apiGroups: [ray.io], apiVersions: ["*"], resources: [rayclusters, rayjobs], operations: [UPDATE]}
    - {apiGroups: [kueue.x-k8s.io], apiVersions: ["*"], resources: [workloads], operations: [UPDATE]}
    objectSelector:
      matchExpressions: [{key: huddle.dev/stopped, operator: Exists}]
  validations:
  - expression: >-
      object.metadata.?labels[?'huddle.dev/stopped'].orValue('') != dyn(object.metadata).uid ||
      object.metadata.?labels[?'huddle.dev/stopped'] == oldObject.metadata.?labels[?'huddle.dev/stopped'] ||
      authorizer.group('huddle.dev').resource('gangs').check('update').allowed()
    reason: Forbidden
    message: only Huddle, and those who may write Gangs in all namespaces, can set the label huddle.dev/stopped
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: huddle-marks
  labels: {app.kubernetes.io/name: huddle}
spec: {policyName: huddle-marks, validationActions: [Deny]}
---
# A request for nodes spends money. Huddle writes only its own, and nobody else may make or alter one of those.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: huddle-node-requests
  labels: {app.kubernetes.io/name: huddle}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [podtemplates], operations: [CREATE, UPDATE, DELETE]}
    - apiGroups: [autoscaling.x-k8s.io]
      apiVersions: ["*"]
      resources: [provisioningrequests, capacitybuffers]
      operations: [CREATE, UPDATE, DELETE]
  variables:
  - {name: operator, expression: "request.userInfo.username == 'system:serviceaccount:huddle-system:huddle'"}
  - name: huddles
    expression: "(request.operation == 'DELETE' ? oldObject : object).metadata.name.startsWith('huddle-nodes-')"
  - name: harmless
    expression: |-
      request.operation == 'DELETE' ||
      (request.operation == 'UPDATE' &&
        dyn(object).?spec == dyn(oldObject).?spec &&
        dyn(object).?template == dyn(oldObject).?template &&
        object.metadata.?labels[?'huddle.dev/node-request'] == oldObject.metadata.?labels[?'huddle.dev/node-request'])
  validations:
  - expression: "!variables.operator || variables.huddles"
    reason: Forbidden
    message: Huddle may create and delete only requests and templates whose names begin with huddle-nodes-
  - expression: >-
      !variables.huddles || variables.operator || variables.harmless ||
      authorizer.group('huddle.dev').resource('gangs').check('update').allowed()
    reason: Forbidden
    message: only Huddle, and those who may write Gangs in all namespaces, can make or alter an object named huddle-nodes-*
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: huddle-node-requests
  labels: {app.kubernetes.io/name: huddle}
spec: {policyName: huddle-node-requests, validationActions: [Deny]}
