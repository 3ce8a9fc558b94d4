"""Finding the pod templates of each kind."""

import json
from collections.abc import Callable
from dataclasses import astuple

import pytest

from huddle_operator.api import names
from huddle_operator.errors import InputError
from huddle_operator.inject.manifest import Manifest
from huddle_operator.inject.pod import with_gate, with_profile
from huddle_operator.inject.profiles import builtin_profiles, resolve
from huddle_operator.inject.workload import Injected, Injection, inject
from huddle_operator.raw import Json

TCPXO, RDMA = (resolve(builtin_profiles()[name]) for name in ("tcpxo", "gke-rdma"))
EIGHT = {"limits": {"nvidia.com/gpu": 8}}
GPU: Json = {"spec": {"containers": [{"name": "main", "image": "trainer", "resources": EIGHT}]}}
CPU: Json = {"spec": {"containers": [{"name": "main", "image": "launcher"}]}}


def jobset(gpu: Json, cpu: Json) -> Json:
    return {"replicatedJobs": [{"template": {"spec": {"template": one}}} for one in (cpu, gpu)]}


def ray(gpu: Json, cpu: Json) -> Json:
    return {"headGroupSpec": {"template": cpu}, "workerGroupSpecs": [{"template": gpu}, {"template": gpu}]}


def roles(gpu: Json, cpu: Json) -> Json:
    return {"Launcher": {"template": cpu}, "Worker": {"template": gpu}}


SPECS: dict[str, Callable[[Json, Json], Json]] = {
    "apps/v1 Deployment": lambda gpu, _: {"template": gpu},
    "apps/v1 ReplicaSet": lambda gpu, _: {"template": gpu},
    "apps/v1 StatefulSet": lambda gpu, _: {"template": gpu},
    "batch/v1 Job": lambda gpu, _: {"template": gpu},
    "batch/v1 CronJob": lambda gpu, _: {"jobTemplate": {"spec": {"template": gpu}}},
    "batch.volcano.sh/v1alpha1 Job": lambda gpu, cpu: {"tasks": [{"template": cpu}, {"template": gpu}]},
    "jobset.x-k8s.io/v1alpha2 JobSet": jobset,
    "leaderworkerset.x-k8s.io/v1 LeaderWorkerSet": lambda gpu, cpu: {
        "leaderWorkerTemplate": {"leaderTemplate": cpu, "workerTemplate": gpu}
    },
    "kubeflow.org/v1 PyTorchJob": lambda gpu, cpu: {"pytorchReplicaSpecs": roles(gpu, cpu)},
    "kubeflow.org/v2beta1 MPIJob": lambda gpu, cpu: {"mpiReplicaSpecs": roles(gpu, cpu)},
    "trainer.kubeflow.org/v1alpha1 TrainingRuntime": lambda gpu, cpu: {
        "template": {"spec": jobset(gpu, cpu)}
    },
    "ray.io/v1 RayCluster": ray,
    "ray.io/v1 RayJob": lambda gpu, cpu: {"rayClusterSpec": ray(gpu, cpu), "submitterPodTemplate": cpu},
}


def workload(kind: str, spec: Json) -> Json:
    version, kind = kind.split()
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "train"}, "spec": spec}


def train_job(**spec: object) -> Json:
    return workload(
        "trainer.kubeflow.org/v1alpha1 TrainJob", {"trainer": {"resourcesPerNode": EIGHT}, **spec}
    )


def runtime_patch(manager: str, pod: Json) -> Json:
    jobs = [{"name": "node", "template": {"spec": {"template": pod}}}]
    return {"manager": manager, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}


@pytest.mark.parametrize("kind", SPECS)
def test_gpu_templates_get_the_profile_and_all_get_the_gate(kind: str) -> None:
    wired, bare = with_profile(GPU, TCPXO).obj, workload(kind, SPECS[kind](GPU, CPU))
    assert inject(bare, Injection(TCPXO)) == Injected(workload(kind, SPECS[kind](wired, CPU)))
    gated = workload(kind, SPECS[kind](with_gate(wired), with_gate(CPU)))
    assert inject(bare, Injection(TCPXO, gate=True)).obj == gated


def test_lists_keep_their_shape() -> None:
    item = {"metadata": {"name": "p"}, **GPU}
    pods = {"apiVersion": "v1", "kind": "PodList", "items": [item]}
    manifest = Manifest(json.dumps({"kind": "List", "items": [pods]}), "f")
    manifest.inject(Injection(gate=True))
    assert json.loads(manifest.new_text()) == {"kind": "List", "items": [pods | {"items": [with_gate(item)]}]}
    assert manifest.objects == [{"apiVersion": "v1", "kind": "Pod", **with_gate(item)}]


def test_an_unknown_kind_is_left_alone_and_named_if_it_should_have_been_changed() -> None:
    for template, gate, count in ((GPU, False, 1), (CPU, False, 0), (CPU, True, 1)):
        obj = workload("example.com/v1 Job", {"template": template})
        result = inject(obj, Injection(TCPXO, gate=gate))
        assert (result.obj, len(result.skipped)) == (obj, count)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("text", "spec.template must be a mapping"),
        ({"spec": {}}, "spec.template: the pod has no containers"),
        ({"spec": {"containers": {"name": "main"}}}, "containers must be a list"),
        ({"spec": {"containers": [{"resources": EIGHT, "env": ["A=1"]}]}}, "each of env must be a mapping"),
        ({"spec": {"containers": [{"resources": {"limits": {"nvidia.com/gpu": "$N"}}}]}}, "not a quantity"),
        ({**GPU, "metadata": {"annotations": []}}, "annotations must be a mapping"),
    ],
)
def test_a_malformed_template_is_bad_input(template: object, message: str) -> None:
    with pytest.raises(InputError, match=message):
        inject(workload("batch/v1 Job", {"template": template}), Injection(TCPXO))


def test_a_train_job_gets_env_in_its_trainer_and_the_rest_as_a_patch() -> None:
    wired = with_gate(with_profile(GPU, RDMA).obj)
    main = wired["spec"]["containers"][0]
    wired["spec"]["containers"] = [{"name": "node", "volumeMounts": main["volumeMounts"]}]
    result = inject(train_job(), Injection(RDMA, gate=True)).obj
    assert result["spec"] == {
        "trainer": {"resourcesPerNode": EIGHT, "env": main["env"]},
        "runtimePatches": [runtime_patch("huddle.dev/inject", wired)],
    }
    assert inject(result, Injection(RDMA, gate=True)) == Injected(result)


def test_a_train_jobs_own_patch_is_extended_in_the_form_that_it_uses() -> None:
    theirs = {"spec": {"nodeSelector": {"pool": "a"}}}
    gated = {"spec": {**theirs["spec"], "schedulingGates": [{"name": names.GATE}]}}
    result = inject(train_job(runtimePatches=[runtime_patch("a.io/b", theirs)]), Injection(gate=True)).obj
    assert result == train_job(runtimePatches=[runtime_patch("a.io/b", gated)])
    target = {"targetJobs": [{"name": "node"}]}
    result = inject(train_job(podTemplateOverrides=[target | theirs]), Injection(gate=True)).obj
    assert result == train_job(podTemplateOverrides=[target | gated])


def test_what_a_train_job_cannot_carry_is_refused() -> None:
    with pytest.raises(InputError, match=r"cannot add the sidecar of profile tcpxo.*runtime.*webhook"):
        inject(train_job(), Injection(TCPXO))
    with pytest.raises(InputError, match="podSpecOverrides"):
        inject(train_job(podSpecOverrides=[{}]), Injection(RDMA))
    clash = runtime_patch("a.io/first", {"spec": {"volumes": [{"name": "gib", "emptyDir": {}}]}})
    with pytest.raises(InputError, match="volume gib"):
        inject(train_job(runtimePatches=[clash, runtime_patch("a.io/last", {"spec": {}})]), Injection(RDMA))


def test_a_train_job_whose_gpus_are_not_stated_is_left_alone_with_a_warning() -> None:
    result, (warning,), _ = astuple(inject(train_job(trainer={"numNodes": 2}), Injection(RDMA)))
    assert result == train_job(trainer={"numNodes": 2})
    assert "runtime" in warning
