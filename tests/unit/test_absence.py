"""What a gang keeps between two runs, on a full cluster with a younger rival waiting."""

from pathlib import Path

import pytest

from huddle_operator.api import names, values
from huddle_operator.api.gang import Entry, Stopped, pack
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.snapshot import snapshot_of
from huddle_operator.files.manifests import read_objects
from huddle_operator.gangs import promises, records
from huddle_operator.sandbox.workloads import job, pod, template
from huddle_placement.cycle import decide
from huddle_placement.model.plan import Placed, Waiting
from tests.cluster.harness import custom
from tests.unit.planning import NOW, plan, running, tree, where, with_meta

START = values.timestamp(NOW)
NODES = ["b1-r1-n1", "b1-r1-n2"]
RELEASED = {names.RELEASED_GATE: names.GATE}
INDEX = "batch.kubernetes.io/job-completion-index"
JOBSET = "jobset.sigs.k8s.io/"


def workload(api_version, kind, **spec):
    meta = {"name": "w", "namespace": "default", "uid": "u"}
    return {"apiVersion": api_version, "kind": kind, "metadata": meta, "spec": spec}


def reference(obj):
    return {key: obj[key] for key in ("apiVersion", "kind")} | {"name": "w", "uid": obj["metadata"]["uid"]}


def training(size=2, *, indexed=True, suspend=False, **options):
    spec = job("w", size, indexed=indexed, **options)["spec"]
    return workload("batch/v1", "Job", **spec, suspend=suspend)


class Story:
    """A live cache whose clock the test moves. It records decisions as the operator does, and binds at once."""

    def __init__(self, *objects, **policy):
        self.cache, self.now, self.objects, self.made = ClusterCache(), START, {}, 0
        self.apply(*tree([2]), custom("PlacementPolicy", "default", **policy), *objects)

    def apply(self, *objects):
        for obj in objects:
            obj["metadata"].setdefault("namespace", "default")
            obj["metadata"].setdefault("uid", obj["metadata"]["name"])
            obj["metadata"].setdefault("creationTimestamp", values.rfc3339(self.now))
            self.objects[obj["metadata"]["uid"]] = obj
            self.cache.apply(obj, self.now)
        self.wait(0)

    def make_pods(self, owner, indexes=(0, 1), **options):
        for index in indexes:
            self.made += 1
            labels = {INDEX: str(index)} if owner["spec"].get("completionMode") == "Indexed" else {}
            name = f"w-{index}" if owner["kind"] == "StatefulSet" else f"w-{self.made}"
            made = pod(name, labels=labels, **options)
            self.apply(with_meta(made, uid=f"pod{self.made}", ownerReferences=[reference(owner)]))

    def delete_pods(self):
        for uid in [uid for uid in self.objects if uid.startswith("pod")]:
            self.cache.remove(self.objects.pop(uid))
            self.wait(0)

    def wait(self, seconds):
        self.now += seconds
        for _ in range(3):
            self.cache.refresh(self.now)
            decided = {each.gang.key: each for each in decide(snapshot_of(self.cache), self.now).gangs}
            for key, state in list(self.cache.gang_states.items()):
                self._record(state, decided.get(key))
            for key in self.cache.records.keys() - self.cache.gang_states.keys():
                self.cache.drop_record(key)
        self.cache.refresh(self.now)

    def _record(self, state, decision):
        record = self.cache.records.setdefault(state.id.key, records.GangRecord())
        if isinstance(decision, Placed):
            seated = list(zip(state.seats, decision.spots, strict=True))
            record.assign({s.key: records.entry_of(spot, s.pod.uid if s.pod else "") for s, spot in seated})
            for seat, spot in (each for each in seated if each[0].pod):
                obj = self.objects[seat.pod.uid]
                obj["metadata"]["annotations"] |= RELEASED
                obj["spec"] |= {"nodeName": spot.node, "schedulingGates": []}
                self.cache.apply(obj, self.now)
        promises.remember(state, record, decision)
        record.update(held_nodes=list(decision.held_nodes) if isinstance(decision, Waiting) else [])
        self.cache.touch(state.id.key)

    @property
    def record(self):
        return next(record for key, record in self.cache.records.items() if "/w/" in key)

    @property
    def away(self):
        return next(state.away for state in self.cache.gang_states.values() if state.away)

    def runs(self, name):
        return any(each.node for each in self.cache.pods.values() if each.workload == name)


def with_rival(owner, indexes=(0, 1), **policy):
    story = Story(owner, **policy)
    story.make_pods(owner, indexes)
    story.wait(3600)
    story.apply(pod("rival"))
    assert story.runs("w")
    assert not story.runs("rival")
    return story


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("pods_go_first", [True, False])
def test_a_short_suspension_keeps_the_room(indexed, pods_go_first):
    story = with_rival(training(indexed=indexed))
    if pods_go_first:
        story.delete_pods()
    story.apply(training(indexed=indexed, suspend=True))
    story.delete_pods()
    story.wait(119)
    assert story.away.message.startswith("its workload is suspended; its room on 2 nodes is kept")
    story.apply(resumed := training(indexed=indexed))
    story.make_pods(resumed)
    assert (story.runs("w"), story.runs("rival")) == (True, False)


def test_a_long_suspension_keeps_only_the_age():
    story = with_rival(training(), restartGrace="10s")
    story.apply(training(suspend=True))
    story.delete_pods()
    assert story.cache.wake_at == story.now + 10
    story.wait(10)
    assert story.runs("rival")
    story.wait(86400)
    story.apply(resumed := training())
    story.make_pods(resumed)
    assert [gang.created for gang in story.cache.queue.values()] == [START]


def test_the_grace_begins_when_the_old_pods_have_gone():
    story = with_rival(training())
    story.apply(training(suspend=True))
    story.wait(600)
    story.delete_pods()
    story.wait(119)
    assert not story.runs("rival")


FAILED = {"status": {"conditions": [{"type": "FailureTarget", "status": "True"}]}}
BY_KUEUE = {"kueue.x-k8s.io/queue-name": "q"}


@pytest.mark.parametrize(
    "change",
    [
        training() | FAILED,
        with_meta(training(), deletionTimestamp=NOW),
        with_meta(training(), uid="namesake"),
        with_meta(training(suspend=True), labels=BY_KUEUE),
        training(1),
        training(0),
    ],
)
def test_room_goes_at_once_when_it_is_no_longer_wanted(change):
    story = with_rival(training())
    story.delete_pods()
    assert not story.runs("rival")
    story.apply(change)
    assert story.runs("rival")


def test_toggling_suspension_uses_up_the_grace():
    story, toggles = with_rival(training()), 0
    while not story.runs("rival") and toggles < 10:
        story.apply(training(suspend=True))
        story.delete_pods()
        story.wait(50)
        story.apply(resumed := training())
        story.make_pods(resumed)
        story.wait(10)
        toggles += 1
    assert toggles == 3


@pytest.mark.parametrize(("seconds", "spares"), [(9, 1), (11, 0)])
def test_a_spare_outlasts_a_quota_that_still_counts_a_lost_pod(seconds, spares):
    def quota(used):
        hard, used = ({"requests.nvidia.com/gpu": gpus} for gpus in ("24", used))
        return workload("v1", "ResourceQuota", hard=hard) | {"status": {"hard": hard, "used": used}}

    owner, wish = training(), {names.SPARES: "1"}
    story = Story(owner, with_meta(quota("16"), uid="quota"))
    story.make_pods(owner, annotations=wish)
    story.record.update(spares=["b1-r2-n1"])
    story.cache.remove(story.objects.pop("pod1"))
    story.wait(0)
    story.now += seconds
    story.cache.refresh(story.now)
    assert [state.gang.spares for state in story.cache.gang_states.values()] == [spares]


def test_what_is_left_of_a_deleted_job_is_not_placed_while_its_pods_go():
    story = Story(owner := training(4))
    story.make_pods(owner, range(4))
    story.wait(3600)
    story.cache.remove(owner)
    for uid in ("pod1", "pod2", "pod3"):
        story.cache.remove(story.objects.pop(uid))
        story.wait(0)
        story.wait(4)
        assert not story.runs("w")


def test_no_end_of_the_grace_is_promised_before_it_has_begun():
    story = with_rival(training())
    story.apply(training(suspend=True))
    assert story.away.message.endswith("is kept while its old pods go, and then for restartGrace")
    story.delete_pods()
    assert story.away.message.endswith(f"is kept until {values.rfc3339(story.now + 120)}")


def test_kept_room_is_limited_by_the_quota():
    story = with_rival(training())
    story.delete_pods()
    hard = {"requests.nvidia.com/gpu": "8"}
    story.apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}
    )
    story.wait(11)
    assert story.runs("rival")


def test_a_statefulsets_only_pod_is_replaced_in_place():
    db = workload("apps/v1", "StatefulSet", replicas=1, template=template())
    story = Story(db, running("other", NODES[0]))
    story.make_pods(db, [0])
    story.apply(pod("rival"))
    story.delete_pods()
    story.make_pods(db, [0])
    assert (story.runs("w"), story.runs("rival")) == (True, False)


def test_a_named_gang_of_one_workload_keeps_its_room():
    named = {"annotations": {names.GANG: "w", names.GANG_SIZE: "2"}}
    story = Story(owner := training(**named))
    story.make_pods(owner, **named)
    story.apply(pod("rival"))
    story.delete_pods()
    story.make_pods(owner, **named)
    assert (story.runs("w"), story.runs("rival")) == (True, False)


def test_a_seat_that_was_given_up_is_not_kept_later():
    story = with_rival(training())
    story.apply(training() | {"status": {"succeeded": 1, "completedIndexes": "1"}})
    story.cache.remove(story.objects.pop("pod2"))
    story.wait(1)
    assert story.runs("rival")
    story.apply(training())  # as a JobSet's completed Job runs again in a restart
    story.delete_pods()
    assert max(len(story.cache.room.load(node).claims) for node in NODES) == 1


def test_a_gang_that_lost_a_node_keeps_the_others_for_the_grace():
    story = with_rival(owner := training())
    story.delete_pods()
    story.cache.remove(tree([2])[0])
    story.make_pods(owner)
    story.wait(119)
    assert (story.runs("w"), story.runs("rival")) == (False, False)
    story.wait(1)
    assert story.runs("rival")


def test_a_hold_survives_a_short_suspension_and_releases_nothing_early():
    starvation = {"after": "20s", "minPods": 2}
    story = Story(running("busy", NODES[0]), owner := training(), starvation=starvation)
    story.make_pods(owner)
    story.wait(21)
    story.apply(pod("rival"), training(suspend=True))
    story.delete_pods()
    story.wait(6)
    assert (story.away.reason, story.record.status.held_nodes) == ("Suspended", NODES)
    story.apply(training())
    story.make_pods(owner, [0])
    story.cache.remove(story.objects["busy"])
    story.wait(1)
    assert (story.runs("w"), story.runs("rival")) == (False, False)
    story.make_pods(owner, [1])
    assert (story.runs("w"), story.runs("rival")) == (True, False)


def test_a_gang_that_huddle_moves_keeps_its_destination_even_behind_kueue():
    story = with_rival(training(), restartGrace="0s")
    story.record.update(stopped=Stopped(cause="Moved", time=NOW))
    story.apply(with_meta(training(suspend=True), labels=BY_KUEUE))
    story.delete_pods()
    story.wait(60)
    assert not story.runs("rival")


# Dumps


def stored(owner, key, seats, created=NOW):
    """A Gang as the first release stored it."""
    entries = {seat: Entry(on, "gone") for seat, on in zip(seats, NODES, strict=False)}
    spec = {"workload": {"kind": owner["kind"], "name": "w"}, "id": key}
    meta = {"namespace": "default", "ownerReferences": [reference(owner)], "creationTimestamp": created}
    gang = custom("Gang", key.replace("/", "-").replace(" ", "-").lower(), **spec)
    return with_meta(gang, **meta) | {"status": {"assignment": pack(entries) if entries else ""}}


def job_set(replicas, size):
    jobs = [{"name": "work", "replicas": replicas, "template": {"spec": job("w", size)["spec"]}}]
    return workload("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=jobs)


def groups(replicas):
    group = {"size": 2, "workerTemplate": template()}
    api = "leaderworkerset.x-k8s.io/v1"
    return workload(api, "LeaderWorkerSet", replicas=replicas, leaderWorkerTemplate=group)


@pytest.mark.parametrize(
    ("owner", "key", "seats"),
    [
        (job_set(1, 2), "JobSet/w/u 3", ["work-0/0", "work-0/1"]),
        (groups(1), "LeaderWorkerSet/w-0/5d8f7c", ["leader/0", "worker/1"]),
    ],
)
def test_plan_shows_the_room_that_a_gang_of_the_first_release_keeps(owner, key, seats):
    forming = stored(owner, key + "1", [], created="2026-01-01T12:00:01Z")
    gangs = plan(*tree([2]), owner, stored(owner, key, seats), forming, pod("rival"))
    assert (gangs["w"]["reason"], gangs["w"]["heldNodes"]) == ("Restarting", NODES)
    assert gangs["rival"]["state"] == "Waiting"


def test_a_group_that_was_scaled_away_keeps_nothing():
    record = stored(groups(1), "LeaderWorkerSet/w-1/", ["leader/0", "worker/1"])
    assert where(plan(*tree([2]), groups(1), record, pod("rival"))["rival"])


def test_kept_room_can_be_preempted():
    record = stored(training(), "Job/w/u", ["/0", "/1"])
    policy = custom("PlacementPolicy", "default", preemption=True)
    assert where(plan(*tree([2]), policy, training(suspend=True), record, pod("boss", priority=9))["boss"])


def test_an_old_attempts_job_does_not_shrink_a_restarting_jobset():
    def marks(index, attempt):
        found = {
            "jobset-name": "w",
            "replicatedjob-name": "work",
            "job-index": index,
            "restart-attempt": attempt,
        }
        return {JOBSET + key: str(value) for key, value in found.items()}

    done = {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}
    owned = {"ownerReferences": [reference(job_set(2, 2))]}
    jobs = [with_meta(job(f"w-work-{n}", 2), labels=marks(n, 1 - n), **owned) for n in (0, 1)]
    pods = [pod(f"w-{n}", labels=marks(0, 1) | {INDEX: str(n)}) for n in (0, 1)]
    gang = plan(*tree([4]), job_set(2, 2), jobs[0], jobs[1] | done, *pods)["w"]
    assert (gang["reason"], gang["message"]) == ("AwaitingPods", "2 of 4 pods exist")


def test_a_stored_absence_keeps_its_clock():
    ((_, record),) = read_objects([str(Path(__file__).parents[1] / "stored" / "absent-gang.yaml")])
    gang = plan(*tree([2]), job_set(1, 2), record)["w"]
    assert gang["message"] == "0 of 2 pods exist; its room on 2 nodes is kept until 2026-01-01T12:01:10Z"
