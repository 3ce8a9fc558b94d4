"""Teams as users write them: `huddle plan`, `teams` and `explain` on files, and the cache as Teams change."""

import json

import pytest

from huddle_operator.api import names, values
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.snapshot import snapshot_of
from huddle_operator.cli.main import execute
from huddle_operator.control.outputs.teams import Meters
from huddle_operator.offline.load import load
from huddle_operator.sandbox.nodes import GPU
from huddle_operator.sandbox.workloads import job, pod
from huddle_placement.cycle import decide
from tests.unit.planning import NOW, plan, run_plan, running, tree, where, with_meta
from tests.unit.test_elastic import elastic_job, job_at

EARLIER = "2026-01-01T11:00:00Z"


def team(name, guarantee=None, limit=None, **spec):
    amounts = {field: {GPU: n} for field, n in (("guarantee", guarantee), ("limit", limit)) if n is not None}
    spec = {"namespaces": [name], "quotas": [amounts], **spec}
    return {"apiVersion": names.API_VERSION, "kind": "Team", "metadata": {"name": name}, "spec": spec}


def of(namespace, obj, **metadata):
    return with_meta(obj, namespace=namespace, **metadata)


def busy(namespace, node):
    """A pod that Huddle did not place."""
    obj = of(namespace, running(f"on-{node}", node), creationTimestamp=EARLIER)
    return obj | {"status": {"phase": "Running", "startTime": EARLIER}}


@pytest.fixture
def huddle(tmp_path, capsys):
    def run(*args, objects):
        (file := tmp_path / "objects.json").write_text(json.dumps({"kind": "List", "items": objects}))
        assert execute([*args, "-f", str(file), "--now", NOW, "-o", "json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_pods_that_huddle_did_not_place_count_towards_a_limit():
    gang = plan(*tree([3]), team("a", limit=16), busy("a", "b1-r1-n1"), of("a", job("train", 2)))["train"]
    assert (gang["reason"], gang["message"]) == (
        "OverLimit",
        "needs 16 nvidia.com/gpu; team a has a limit of 16, and uses 8; "
        "it can run once the team frees 8, or the limit is raised to 24",
    )


def test_a_guarantee_is_reclaimed_from_a_namespace_with_no_team():
    gang = plan(*tree([1]), team("a", 8), busy("other", "b1-r1-n1"), of("a", job("train", 1)))["train"]
    assert [victim["cause"] for victim in gang["victims"]] == ["Reclaimed"]
    assert "proven cheapest" in gang["message"]


def test_a_teams_minimum_run_time_protects_its_pods():
    objects = (team("a", 8), team("b", minRunTime="2h"), busy("b", "b1-r1-n1"), of("a", job("train", 1)))
    assert "until 2026-01-01T13:00:00Z" in plan(*tree([1]), *objects)["train"]["message"]


def test_a_pod_cannot_join_a_team_that_does_not_select_its_namespace():
    named = of("a", job("named", 1, annotations={names.TEAM: "rich"}))
    labelled = of("a", job("labelled", 1), labels={"kueue.x-k8s.io/queue-name": "rich"})
    gangs = plan(*tree([2]), team("a", limit=0), team("rich"), named, labelled)
    assert (gangs["named"]["reason"], gangs["labelled"]["reason"]) == ("InvalidSpec", "OverLimit")
    assert "the Team 'rich' does not select the namespace a; name a" in gangs["named"]["message"]


@pytest.mark.parametrize(
    "joining",
    [
        job("train", 1, annotations={names.TEAM: "b"}),
        with_meta(job("train", 1), labels={"kueue.x-k8s.io/queue-name": "b"}),
        job("train", 1, labels={"kai.scheduler/queue": "b"}),
        job("train", 1, labels={"runai/queue": "b"}),
        pod("train", annotations={"scheduling.volcano.sh/queue-name": "b"}),
    ],
)
def test_a_job_names_one_of_the_teams_that_select_its_namespace(joining):
    teams = (team("a", limit=0), team("b", namespaces=["a"]))
    gangs = plan(*tree([2]), *teams, of("a", joining), of("a", job("plain", 1)))
    assert where(gangs["train"]) and gangs["plain"]["reason"] == "OverLimit"


@pytest.mark.parametrize(
    ("teams", "warning"),
    [
        (
            [team("a", 8), team("b", 16)],
            "the guarantees of b, a add up to 24 nvidia.com/gpu, but the cluster has 16",
        ),
        (
            [team("a", 8), team("b", 16, parent="a")],
            "add up to 16 nvidia.com/gpu, but their parent a is guaranteed 8",
        ),
        ([team("a", parent="b"), team("b", parent="a")], "Team a: spec.parent: a cycle runs through a, b"),
        ([team("a", parent="reserch")], "Team a: spec.parent: there is no valid Team 'reserch'"),
        ([team("a"), team("b", namespaces=["a"])], "a, b select the namespace a; its pods count towards a"),
        ([team("a", quotas=[{"guarantee": {"nvidia.com/gpus": 8}}])], "no node has 'nvidia.com/gpus'"),
        ([team("a", quotas=[{"limit": {"nvidia.com/gpus": 8}}])], "limit: no node has 'nvidia.com/gpus'"),
        ([team("a", quotas=[{"guarantee": {GPU: 8}, "domains": {"rak": 1}}])], "spec.quotas[0].domains"),
        ([team("a", quotas=[{"guarantee": {GPU: 16}, "domains": {"rack": 2}}])], "its pool has 1 left"),
        ([team("a", quotas=[{"guarantee": {GPU: 8}, "domains": {"rack": 1}}])], "more than its guarantee"),
    ],
)
def test_a_fault_is_named_and_planning_goes_on(teams, warning):
    code, result, errors = run_plan(*tree([2]), *teams, of("a", job("train", 1)))
    assert (code, result["gangs"][0]["state"]) == (0, "Placed")
    assert warning in errors


@pytest.mark.parametrize(
    ("invalid", "cause"),
    [
        (team("a", 16, 8), "spec.quotas.0: the guarantee of 'nvidia.com/gpu' is above its limit"),
        (team("a", "many"), "spec.quotas.0.guarantee.nvidia.com/gpu: 'many' is not a quantity"),
        (team("a", quotas=[{"domains": {"rack": 1}}]), "domains are part of a guarantee"),
    ],
)
def test_an_invalid_team_is_bad_input(invalid, cause):
    code, _, errors = run_plan(*tree([1]), invalid)
    assert code == 2 and cause in errors


@pytest.mark.parametrize(
    ("change", "evicts"),
    [
        (None, False),
        (team("a", 8, namespaces=["typo"]), False),
        (team("a", quotas=[{"guarantee": {"nvidia.com/gpus": 8}}]), False),
        (team("a", quotas=[{"guarantee": {GPU: 8}, "nodeSelector": {"matchLabels": {"no": "such"}}}]), False),
        (team("a", 0, parent="typo"), False),
        (team("a", 0), True),
    ],
)
def test_only_a_deliberate_change_to_a_team_costs_its_jobs_their_room(change, evicts):
    cache, now = ClusterCache(live=False), values.timestamp(NOW)
    objects = (*tree([1]), team("a", 8), team("b", 8), busy("a", "b1-r1-n1"), of("b", job("train", 1)))
    load(cache, [("test", obj) for obj in objects], "default", now, lambda each: each)
    assert not decide(snapshot_of(cache), now).state.evictions
    cache.apply(change, now) if change else cache.remove(team("a"))
    cache.refresh(now)
    assert bool(decide(snapshot_of(cache), now).state.evictions) == evicts


def namespaces(*made):
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": n}} for n in ("kube-system", *made)
    ]


@pytest.mark.parametrize(
    ("listed", "mistyped"),
    [
        ("vison", True),
        ("vsiion", True),
        ("visionn", True),
        ("Vision", True),
        ("vosion", True),
        ("later", False),
    ],
)
def test_a_missing_namespace_is_shown_and_one_with_nearly_its_name_loses_nothing(huddle, listed, mistyped):
    objects = [*tree([1]), *namespaces("vision", "b"), team("a", namespaces=[listed]), team("b", 8)]
    objects += [busy("vision", "b1-r1-n1"), of("b", job("train", 1))]
    shown = huddle("teams", objects=objects)["teams"][0]
    assert shown["missingNamespaces"] == [listed]
    assert ["in case vision was meant" in text for text in shown["problems"]] == [True] * mistyped
    assert (plan(*objects)["train"]["state"] == "Waiting") == mistyped


def test_a_namespace_is_sheltered_only_while_its_name_seems_mistyped():
    cache, now = ClusterCache(live=False), values.timestamp(NOW)
    objects = [*tree([1]), *namespaces("lab-1", "b"), team("a", namespaces=["lab-2"]), team("b", 8)]
    objects += [busy("lab-1", "b1-r1-n1"), of("b", job("train", 1))]
    load(cache, [("test", obj) for obj in objects], "default", now, lambda each: each)
    assert not decide(snapshot_of(cache), now).state.evictions
    cache.apply(namespaces("lab-2")[-1], now)
    cache.refresh(now)
    assert decide(snapshot_of(cache), now).state.evictions


def test_files_that_do_not_list_the_namespaces_have_none_missing(huddle):
    assert huddle("teams", objects=[*tree([1]), team("a")])["teams"][0]["missingNamespaces"] == []


def test_a_gang_is_told_that_it_waits_for_a_starving_gang_of_its_team():
    holds = {"kind": "PlacementPolicy", "spec": {"starvation": {"after": "30m"}}}
    large = of("a", job("large", 2), creationTimestamp=EARLIER)
    objects = (team("a", limit=16), team("default") | holds, busy("a", "b1-r1-n1"), large)
    assert plan(*tree([4]), *objects, of("a", job("small", 1)))["small"]["message"] == (
        "team a has a limit of 16, and a/large has waited long for 16 nvidia.com/gpu of that; "
        "it can run after that gang, or with a higher priority"
    )


def test_huddle_teams_gives_each_teams_figures(huddle):
    pods = [busy("a", "b1-r1-n1"), busy("a", "b1-r1-n2"), busy("other", "b1-r1-n3")]
    objects = [
        *tree([4]),
        team("a", 8, 24, parent="p"),
        team("p", namespaces=[]),
        *pods,
        of("a", job("big", 2)),
    ]
    teams = {each["name"]: each for each in huddle("teams", objects=objects)["teams"]}
    figures = {"guarantee": 8, "limit": 24, "used": 16, "borrowed": 8, "fairShare": 24, "pastUse": 0}
    assert teams["a"]["resources"] == [{"name": GPU, **figures}]
    assert (teams["a"]["parent"], teams["p"]["waitingGangs"], teams["p"]["resources"][0]["used"]) == (
        "p",
        1,
        16,
    )
    assert teams["namespace/other"]["resources"][0]["fairShare"] == 8


def test_explain_names_the_poorer_team_that_a_gang_is_behind(huddle):
    waiting = [of("a", job("more", 1)), of("b", job("first", 1))]
    objects = [*tree([2]), team("a"), team("b"), busy("a", "b1-r1-n1"), *waiting]
    gang = huddle("explain", "a/more", objects=objects)
    assert gang["why"][0] == (
        "it is behind a poorer team: b uses 0 of a fair share of 8 nvidia.com/gpu, and a uses 8 of a fair share of 8"
    )
    assert (gang["team"], gang["remedies"][-1]) == ("a", "raise the guarantee of team a to 16 nvidia.com/gpu")


def test_explain_says_when_a_gang_is_short_of_a_domain_and_not_of_quota(huddle):
    pods = [busy("b", "b1-r1-n1"), busy("b", "b1-r2-n1")]
    rack = of("a", job("rack", 2, annotations={names.REQUIRED_LEVEL: "rack"}))
    gang = huddle("explain", "a/rack", objects=[*tree([2, 2]), team("a", 16), team("b", 16), *pods, rack])
    assert gang["why"][0].startswith("it is within the guarantee of team a, but short of a")
    assert "promise team a a whole" in gang["remedies"][-1]


def test_explain_names_who_a_mistake_shelters_and_does_not_advise_a_rack_that_is_promised(huddle):
    owner = team("a", quotas=[{"guarantee": {GPU: 16}, "domains": {"rack": 1}}])
    rack = of("a", job("rack", 2, annotations={names.REQUIRED_LEVEL: "rack"}))
    pods = [busy("b", "b1-r1-n1"), busy("b", "b1-r2-n1")]
    gang = huddle("explain", "a/rack", objects=[*tree([2, 2]), owner, team("b", parent="typo"), *pods, rack])
    assert "nothing is taken from b/on-b1-r1-n1, b/on-b1-r2-n1, whose Team has a problem" in gang["why"][0]
    assert not [remedy for remedy in gang["remedies"] if "promise" in remedy]


def test_explain_names_the_minimum_run_time_that_a_guarantee_waits_for(huddle):
    objects = [
        *tree([1]),
        team("a", 8),
        team("b", minRunTime="2h"),
        busy("b", "b1-r1-n1"),
        of("a", job("train", 1)),
    ]
    gang = huddle("explain", "a/train", objects=objects)
    assert gang["remedies"][-1] == (
        "wait until 2026-01-01T13:00:00Z, or lower the `minRunTime` that protects b/on-b1-r1-n1"
    )
    assert gang["expectedStart"] == "2026-01-01T13:00:00Z"


def test_explain_says_that_a_team_below_its_fair_share_waits_for_gangs_to_end(huddle):
    ending = busy("a", "b1-r1-n2")
    ending["spec"]["activeDeadlineSeconds"] = 61 * 60
    objects = [*tree([2]), team("a"), team("b"), busy("a", "b1-r1-n1"), ending, of("b", job("train", 1))]
    why = huddle("explain", "b/train", objects=objects)["why"][0]
    assert why.startswith("team b is below its fair share, but gangs are likely to end in time")


def test_a_limit_keeps_a_running_elastic_gang_small_and_explain_says_so(huddle):
    nodes = tree([6])
    objects = [*nodes, team("default", limit=24), *job_at(elastic_job(), nodes[:3])]
    assert huddle("explain", "default/w", objects=objects)["message"].endswith(
        "its full size needs 24 more nvidia.com/gpu, but team default has a limit of 24, and uses 24"
    )


def test_huddle_teams_prints_a_problem_once(tmp_path, capsys):
    (file := tmp_path / "objects.json").write_text(
        json.dumps({"kind": "List", "items": [*tree([1]), team("a", parent="x")]})
    )
    assert execute(["teams", "-f", str(file)]) == 0
    assert "".join(capsys.readouterr()).count("there is no valid Team") == 1


def test_gpu_hours_are_split_by_month_and_a_new_leader_carries_on_from_the_status():
    cache, start = ClusterCache(live=False), values.timestamp("2026-01-31T23:55:00Z")
    load(
        cache,
        [("test", obj) for obj in (*tree([1]), team("a"), busy("a", "b1-r1-n1"))],
        "a",
        start,
        lambda p: p,
    )
    snapshot, stored, meters = snapshot_of(cache), with_meta(team("a"), uid="1"), Meters()
    meters.read(snapshot, {"a": stored}, [], start)
    ((_, first),) = meters.read(snapshot, {"a": stored}, [], start + 540)
    assert first["gpuHours"] == pytest.approx({"2026-01": 8 * 5 / 60, "2026-02": 8 * 4 / 60}, abs=1e-5)
    ((_, second),) = Meters().read(snapshot, {"a": stored | {"status": first}}, [], start + 660)
    assert second["gpuHours"]["2026-02"] == pytest.approx(8 * 6 / 60, abs=1e-5)
    assert second["resources"][0]["pastUse"] == pytest.approx(first["resources"][0]["pastUse"], rel=1e-3) != 0
