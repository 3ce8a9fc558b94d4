"""Profiles, and what they do to one pod."""

import json
from typing import Any

import pytest

from huddle_operator.api import names
from huddle_operator.api.network import NetworkProfile
from huddle_operator.errors import InputError
from huddle_operator.inject.fields import clone
from huddle_operator.inject.pod import with_gate, with_profile
from huddle_operator.inject.profiles import Profile, builtin_profiles, resolve
from huddle_operator.raw import Json

INTERFACES = "networking.gke.io/interfaces"
LIBRARIES = "/usr/local/nvidia/lib64"


def builtin(name: str, **parameters: str) -> Profile:
    return resolve(builtin_profiles()[name], parameters)


def own(given: dict[str, str] | None = None, **spec: Any) -> Profile:
    return resolve(NetworkProfile.parse({"metadata": {"name": "own"}, "spec": spec}), given)


def pod(main: Json | None = None, annotations: Json | None = None, **spec: Any) -> Json:
    container = {"name": "main", "resources": {"limits": {"nvidia.com/gpu": 8}}, **(main or {})}
    return {"metadata": {"annotations": annotations}, "spec": {"containers": [container], **spec}}


def main_of(obj: Json) -> Json:
    container: Json = obj["spec"]["containers"][0]
    return container


def env(container: Json) -> Json:
    return {variable["name"]: variable.get("value") for variable in container["env"]}


def mounts(obj: Json, container: Json) -> Json:
    """The host path, or else the volume's name, by mount path."""
    volumes = {v["name"]: v.get("hostPath", {}).get("path", v["name"]) for v in obj["spec"]["volumes"]}
    return {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}


def networks(obj: Json) -> Json:
    return {i["interfaceName"]: i["network"] for i in json.loads(obj["metadata"]["annotations"][INTERFACES])}


def test_tcpxo() -> None:
    result, warnings = with_profile(pod(), builtin("tcpxo"))
    (sidecar,) = result["spec"]["initContainers"]
    assert warnings == []
    assert networks(result) == {"eth0": "default"} | {f"eth{n}": f"vpc{n}" for n in range(1, 9)}
    assert result["metadata"]["annotations"]["devices.gke.io/container.tcpxo-daemon"].count("- path: ") == 11
    assert (sidecar["name"], sidecar["restartPolicy"]) == ("tcpxo-daemon", "Always")
    assert sidecar["image"].endswith("/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21")
    assert sidecar["startupProbe"]["exec"]["command"] == ["cat", env(sidecar)["HEALTH_CHECK_LOG_FILE"]]
    host_libraries = {LIBRARIES: "/home/kubernetes/bin/nvidia/lib64"}
    assert mounts(result, sidecar) == {**host_libraries, "/hostsysfs": "/sys", "/hostprocsysfs": "/proc/sys"}
    assert mounts(result, main_of(result)) == {
        **host_libraries,
        "/dev/aperture_devices": "/dev/aperture_devices",
        "/dev/shm": "shared-memory",
    }


def test_tcpx_shares_a_socket_with_its_sidecar() -> None:
    result = with_profile(pod(), builtin("tcpx")).obj
    (sidecar,) = result["spec"]["initContainers"]
    assert mounts(result, sidecar)["/run/tcpx"] == mounts(result, main_of(result))["/tmp"] == "tcpx-socket"
    assert sidecar["command"][-1] == r"\"--verbose 128 2 0 \""
    assert main_of(result)["securityContext"] == {"capabilities": {"add": ["IPC_LOCK"]}}


def test_gke_rdma_skips_eth1_and_has_no_sidecar() -> None:
    result = with_profile(pod(), builtin("gke-rdma")).obj
    assert networks(result) == {"eth0": "default"} | {f"eth{n + 2}": f"rdma-{n}" for n in range(8)}
    assert "initContainers" not in result["spec"]


def test_aws_efa_keeps_the_amounts_that_the_container_names() -> None:
    limits = {"nvidia.com/gpu": 8, "vpc.amazonaws.com/efa": 4, "memory": "1Ti"}
    result = with_profile(pod({"resources": {"limits": limits}}), builtin("aws-efa")).obj
    pages = {"hugepages-2Mi": "5120Mi"}
    assert main_of(result)["resources"] == {"limits": limits | pages, "requests": pages}


@pytest.mark.parametrize("name", builtin_profiles())
def test_the_input_is_not_touched_and_a_second_run_changes_nothing(name: str) -> None:
    bare = pod({"env": [{"name": "LD_LIBRARY_PATH", "value": "/opt/lib"}]})
    before = clone(bare)
    once = with_profile(bare, builtin(name)).obj
    assert bare == before != once
    assert with_profile(once, builtin(name)) == (once, [])


@pytest.mark.parametrize("amount", [0, "0", None])
def test_a_pod_with_no_gpu_is_left_alone(amount: object) -> None:
    bare = pod({"resources": {"limits": {"nvidia.com/gpu": amount}}})
    assert with_profile(bare, builtin("tcpxo")).obj == bare


def test_only_gpu_containers_are_wired() -> None:
    bare = pod({"resources": {"requests": {"nvidia.com/gpu": "2"}}})
    bare["spec"]["containers"].append({"name": "logs"})
    result, warnings = with_profile(bare, builtin("gke-rdma"))
    assert env(main_of(result)) == {"LD_LIBRARY_PATH": LIBRARIES}
    assert result["spec"]["containers"][1] == {"name": "logs"}
    assert warnings == ["profile gke-rdma assumes 8 GPUs a pod; this one has 2"]


def test_the_users_env_is_kept_and_a_search_path_extended() -> None:
    theirs = {"NCCL_PROTO": "Simple", "HF_HOME": "/data", "LD_LIBRARY_PATH": "/opt/nccl"}
    bare = pod({"env": [{"name": name, "value": value} for name, value in theirs.items()], "envFrom": [{}]})
    result, warnings = with_profile(bare, builtin("tcpxo"))
    assert dict(list(env(main_of(result)).items())[:3]) == theirs | {
        "LD_LIBRARY_PATH": f"/opt/nccl:{LIBRARIES}"
    }
    assert warnings == [
        "container main: env NCCL_PROTO: kept Simple; profile tcpxo has Simple,LL128",
        "container main: the profile's env overrides envFrom where both set a name",
    ]


def test_a_value_from_elsewhere_is_kept() -> None:
    variable = {"name": "LD_LIBRARY_PATH", "valueFrom": {"configMapKeyRef": {"name": "c", "key": "k"}}}
    result, (warning,) = with_profile(pod({"env": [variable]}), builtin("gke-rdma"))
    assert main_of(result)["env"] == [variable]
    assert "configMapKeyRef" in warning


def test_what_the_pod_already_has_under_other_names_is_used() -> None:
    volumes = [
        {"name": "driver", "hostPath": {"path": "/home/kubernetes/bin/nvidia/"}},
        {"name": "host-sys", "hostPath": {"path": "/sys", "type": "Directory"}},
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
    ]
    theirs = [{"name": "driver", "mountPath": "/usr/local/nvidia"}, {"name": "shm", "mountPath": "/dev/shm/"}]
    bare = pod({"volumeMounts": theirs}, volumes=volumes, tolerations=[{"operator": "Exists"}])
    result = with_profile(bare, builtin("tcpxo")).obj
    added = {volume["name"] for volume in result["spec"]["volumes"][3:]}
    assert added == {"aperture-devices", "nvidia-libraries", "proc-sys"}
    assert main_of(result)["volumeMounts"] == [
        *theirs,
        {"name": "aperture-devices", "mountPath": "/dev/aperture_devices"},
    ]
    assert result["spec"]["tolerations"] == [{"operator": "Exists"}]


def test_an_annotation_in_another_layout_is_no_conflict() -> None:
    wired = with_profile(pod(), builtin("gke-rdma")).obj
    compact = json.dumps(json.loads(wired["metadata"]["annotations"][INTERFACES]), sort_keys=True)
    result = with_profile(pod(annotations={INTERFACES: compact}), builtin("gke-rdma")).obj
    assert result["metadata"]["annotations"][INTERFACES] == compact


SCRATCH = [{"name": "scratch", "emptyDir": {}}]


@pytest.mark.parametrize(
    ("profile", "bare", "theirs", "ours"),
    [
        ("tcpxo", pod(volumes=[{"name": "sys", "hostPath": {"path": "/data"}}]), "/data", "/sys"),
        (
            "tcpx",
            pod({"volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}]}, volumes=SCRATCH),
            "scratch",
            "tcpx-socket",
        ),
        ("aws-efa", pod({"env": [{"name": "FI_PROVIDER", "value": "sockets"}]}), "sockets", "efa"),
        ("tcpxo", pod(annotations={INTERFACES: '[{"network": "mine"}]'}), "mine", "vpc8"),
        (
            "tcpxo",
            pod(initContainers=[{"name": "tcpxo-daemon", "image": "busybox"}]),
            "busybox",
            "tcpgpudmarxd",
        ),
        ("tcpxo", pod(annotations={names.PROFILE_APPLIED: "aws-efa"}), "aws-efa", "tcpxo"),
        ("tcpxo", pod(annotations={names.NETWORK_PROFILE: "aws-efa"}), "aws-efa", "tcpxo"),
        ("tcpx", pod({"securityContext": {"capabilities": {"drop": ["IPC_LOCK"]}}}), "dropped", "it"),
    ],
)
def test_a_conflict_names_both_sides(profile: str, bare: Json, theirs: str, ours: str) -> None:
    with pytest.raises(InputError, match=f"the pod has .*{theirs}.*, but profile {profile} needs .*{ours}"):
        with_profile(bare, builtin(profile))


def test_every_conflict_is_told_once() -> None:
    bare = pod(volumes=[{"name": name, "emptyDir": {}} for name in ("sys", "nvidia-libraries")])
    with pytest.raises(InputError) as caught:
        with_profile(bare, builtin("tcpxo"))
    subjects = [line.partition(":")[0] for line in str(caught.value).splitlines()]
    assert subjects == ["volume nvidia-libraries", "volume sys"]


def test_a_sidecars_version_changes_only_on_request() -> None:
    old = with_profile(pod(), builtin("tcpxo", sidecarVersion="v1.0.14")).obj
    same, (warning,) = with_profile(old, builtin("tcpxo"))
    assert same == old
    assert "v1.0.14" in warning
    (sidecar,) = with_profile(old, builtin("tcpxo", sidecarVersion="v1.0.20")).obj["spec"]["initContainers"]
    assert sidecar["image"].endswith(":v1.0.20")


def test_a_plain_sidecar_comes_after_the_workload_and_is_not_added_again() -> None:
    plain = with_profile(pod(), resolve(builtin_profiles()["tcpxo"], plain_sidecar=True)).obj
    assert [container["name"] for container in plain["spec"]["containers"]] == ["main", "tcpxo-daemon"]
    assert "restartPolicy" not in plain["spec"]["containers"][1]
    again, (warning,) = with_profile(plain, builtin("tcpxo"))
    assert again == plain
    assert "kept a plain container" in warning


def test_claims_can_mark_a_gpu_container_and_be_added_to_it() -> None:
    claim = {"name": "rdma", "resourceClaimTemplateName": "all-nics"}
    profile = own(gpuClaims=["gpus"], resourceClaims=[claim])
    result = with_profile(pod({"resources": {"claims": [{"name": "gpus"}]}}), profile).obj
    assert result["spec"]["resourceClaims"] == [claim]
    assert main_of(result)["resources"]["claims"] == [{"name": "gpus"}, {"name": "rdma"}]


def test_extends_replaces_entries_and_keeps_the_rest() -> None:
    profile = own(
        extends="tcpx",
        parameters={"networks": "a, b, c, d"},
        sidecar={"resources": {"requests": {"cpu": 2}}},
        gpuContainers={"env": [{"name": "NCCL_PROTO", "value": "LL"}]},
    )
    result = with_profile(pod(), profile).obj
    assert list(networks(result).values()) == ["default", "a", "b", "c", "d"]
    assert result["spec"]["initContainers"][0]["resources"] == {"requests": {"cpu": 2}}
    assert (env(main_of(result))["NCCL_PROTO"], env(main_of(result))["NCCL_CROSS_NIC"]) == ("LL", "0")


def test_a_version_retags_any_profiles_sidecar() -> None:
    sidecar = own(
        {"sidecarVersion": "v2"}, sidecar={"name": "nic", "image": "registry:5000/nic:v1"}
    ).spec.sidecar
    assert sidecar
    assert sidecar.image == "registry:5000/nic:v2"


@pytest.mark.parametrize(
    ("given", "spec", "message"),
    [
        ({"network": "a"}, {"extends": "tcpx"}, "did you mean networks?"),
        (
            {},
            {"extends": "tcpx", "parameters": {"network": "a"}},
            "network is not used; did you mean networks?",
        ),
        ({"networks": "a,b"}, {"extends": "tcpx"}, "networks takes 4 values"),
        ({"networks": 'a,b,c,"'}, {"extends": "tcpx"}, "has a quote"),
        ({"sidecarVersion": "v 1"}, {"extends": "tcpx"}, "not an image tag"),
        ({"sidecarVersion": "v1"}, {"extends": "aws-efa"}, "has no sidecar"),
        ({"efaDevices": "many"}, {"extends": "aws-efa"}, "not a quantity"),
        ({"sharedMemory": "1GB"}, {"extends": "tcpxo"}, "not a quantity"),
        ({}, {"extends": "tcpxx"}, "is not built in"),
        ({}, {"annotations": {"a": "{{b}}"}}, "not among the parameters"),
        ({}, {"annotations": {names.PROFILE_APPLIED: "x"}}, "may not set"),
        ({}, {"sidecar": {"name": "nic"}}, "needs a name and an image"),
        ({}, {"volumes": [{"name": "v"}]}, "exactly one source"),
        ({}, {"gpuContainers": {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}}, "names no volume"),
        ({}, {"gpuContainers": {"env": [{"name": "A"}]}}, "either value or valueFrom"),
        ({}, {"gpuContainers": {"resources": {"requests": {"a.io/nic": 1}}}}, "needs a limit"),
    ],
)
def test_a_bad_profile_is_refused(given: dict[str, str], spec: Json, message: str) -> None:
    with pytest.raises(InputError, match=f"NetworkProfile own: .*{message}"):
        own(given, **spec)


def test_the_gate_is_added_once_and_not_beside_a_gke_gate() -> None:
    once = with_gate(pod(schedulingGates=[{"name": "other"}]))
    assert once["spec"]["schedulingGates"] == [{"name": "other"}, {"name": names.GATE}]
    assert with_gate(once) == once
    gke = pod(schedulingGates=[{"name": names.GKE_GATE_PREFIX + "job"}])
    assert with_gate(gke) == gke
    with pytest.raises(InputError, match="nodeName"):
        with_gate(pod(nodeName="n1"))
