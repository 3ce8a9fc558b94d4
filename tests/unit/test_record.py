"""What the recorder writes for a sequence of events, with no API server and on a clock that the test sets."""

import errno
import random
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from huddle_operator import clock
from huddle_operator.api.values import rfc3339
from huddle_operator.cli.main import execute
from huddle_operator.errors import HuddleError, InputError
from huddle_operator.files.runs import GangLine, GapLine, NodesLine, read_record
from huddle_operator.read.workloads.table import BUILT_IN
from huddle_operator.runs.journal import open_journal
from huddle_operator.runs.recorder import Recording
from huddle_operator.sandbox import dra
from huddle_operator.sandbox.nodes import RACK, node, position, tree
from huddle_operator.sandbox.workloads import job, pod
from tests.unit.planning import read_runs

QUEUE = {"kueue.x-k8s.io/queue-name": "speech"}
N1, N2, N3 = "b1-r1-n1", "b1-r1-n2", "b1-r2-n1"


class Scene(clock.Clock):
    """A cluster of 2 racks of 2 nodes, and a recorder that is told of its events while it runs."""

    def __init__(self, path):
        self.path, self.time, self.recording, self._open = path, 1000, None, ExitStack()
        self.objects = {}
        for each in tree(1, 2, 2):
            self.put(each)

    def now(self):
        return self.time

    def start(self):
        self.recording = Recording(self._open.enter_context(open_journal(self.path)), BUILT_IN, self.time)
        for obj in self.objects.values():
            self.recording.put(obj)
        self.recording.resume()
        self.recording.look()

    def kill(self):
        self.recording = None
        self._open.close()

    def at(self, time):
        """Lets the recorder look at what has happened, and then again at the new time."""
        for moment in (self.time, time):
            self.time = moment
            if self.recording:
                self.recording.look()
        return self

    def put(self, obj, **meta):
        name = obj["metadata"]["name"]
        defaults = {"namespace": "ml", "uid": f"{name}@{self.time}", "creationTimestamp": rfc3339(self.time)}
        obj["metadata"] = defaults | obj["metadata"] | meta
        self.objects[obj["kind"], name] = obj
        if self.recording:
            self.recording.put(obj)
        return obj

    def delete(self, *objects):
        for obj in objects:
            del self.objects[obj["kind"], obj["metadata"]["name"]]
            if self.recording:
                self.recording.drop(obj)

    def pod(self, owner, name, on=None, **options):
        made = pod(name, gates=(), **options) | {"status": {"phase": "Pending"}}
        self.put(made, ownerReferences=references(owner))
        return self.bind(made, on) if on else made

    def bind(self, obj, on):
        obj["spec"]["nodeName"] = on
        obj["status"]["conditions"] = [{"type": "PodScheduled", "lastTransitionTime": rfc3339(self.time)}]
        return self.put(obj)

    def finish(self, *pods, phase="Succeeded"):
        for obj in pods:
            state = {"terminated": {"finishedAt": rfc3339(self.time)}}
            obj["status"] |= {"phase": phase, "containerStatuses": [{"state": state}]}
            self.put(obj)

    def suspend(self, obj, suspended=True):
        obj["spec"]["suspend"] = suspended
        return self.put(obj)

    def runs(self, *fields):
        self.at(self.time)
        fields = fields or ("start", "end", "gpus", "outcome")
        return [tuple(getattr(run, field) for field in fields) for run in read_runs(str(self.path))]

    def lines(self, model):
        self.at(self.time)
        return [line for _, line in read_record(str(self.path)) if isinstance(line, model)]


def references(owner):
    if not owner:
        return []
    return [{key: (owner | owner["metadata"])[key] for key in ("apiVersion", "kind", "name", "uid")}]


@pytest.fixture
def scene(tmp_path):
    made = Scene(tmp_path / "runs.jsonl")
    with clock.using(made):
        made.start()
        yield made
    made.kill()


def running(scene, name="train", nodes=(N1, N2)):
    owner = scene.put(job(name, len(nodes)))
    return owner, [scene.pod(owner, f"{name}-{i}", on) for i, on in enumerate(nodes)]


def test_pods_that_start_and_end_one_by_one_make_one_run(scene):
    owner = scene.put(job("train", 2))
    first, second = scene.pod(owner, "a"), scene.pod(owner, "b")
    scene.pod(owner, "launcher", N3, gpus=0)
    scene.at(1010).bind(first, N1)
    scene.at(1015).bind(second, N2)
    scene.at(2000).finish(first)
    scene.at(2030).finish(second)
    scene.at(3000).delete(first, second, owner)
    assert scene.runs(
        "job", "team", "submitted", "start", "end", "gpus", "nodes", "outcome", "uncertain"
    ) == [("train", "ml", 1000, 1010, 2030, 16, (N1, N2), "Finished", None)]


def test_a_run_ends_when_its_nodes_change(scene):
    owner, (first, second) = running(scene)
    scene.at(2000).finish(second, phase="Failed")
    second = scene.at(2010).pod(owner, "again", N2)  # on the same node, so nothing has changed
    scene.at(3000).delete(second)
    second = scene.at(3010).pod(owner, "elsewhere", N3)
    scene.at(4000).finish(second)
    third = scene.at(5000).pod(owner, "more", N2)
    scene.at(6000).finish(first, third, phase="Failed")
    assert scene.runs() == [
        (1000, 3000, 16, "Moved"),
        (3000, 4000, 16, "Shrunk"),
        (4000, 5000, 8, "Grown"),
        (5000, 6000, 16, "Failed"),
    ]
    assert set(scene.runs("submitted")) == {(1000,)}


def test_time_in_kueues_queue_counts_from_the_workloads_creation(scene):
    owner = scene.put(job("train", 2, job_spec={"suspend": True}), labels=QUEUE)
    scene.put(job("parked", 2, job_spec={"suspend": True}))  # in no queue, so it waits for nothing
    scene.at(1500).suspend(owner, False)
    pods = [scene.at(1502).pod(owner, on, on) for on in (N1, N2)]
    scene.at(2000).suspend(owner)
    scene.at(2020).delete(*pods)
    scene.at(2500).delete(owner)
    assert scene.runs("team", "submitted", "start", "end", "outcome") == [
        ("speech", 1000, 1502, 2020, "Preempted")
    ]
    assert [(line.name, line.state, line.since, line.gpus) for line in scene.lines(GangLine)] == [
        ("train", "Waiting", 1000, 16),
        ("train", "Admitted", 1500, 16),
        ("train", "Running", 1502, 8),
        ("train", "Running", 1502, 16),
        ("train", "Waiting", 2020, 16),
        ("train", "Withdrawn", 2500, 16),
    ]


def test_a_jobsets_jobs_do_not_wait_beside_it(scene):
    child = job("set-w-0", 2, job_spec={"suspend": True})
    spec = {
        "suspend": True,
        "replicatedJobs": [{"name": "w", "replicas": 3, "template": {"spec": child["spec"]}}],
    }
    kind = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}
    owner = scene.put(kind | {"metadata": {"name": "set", "labels": QUEUE}, "spec": spec})
    scene.put(child, ownerReferences=references(owner))
    assert [(line.name, line.gpus) for line in scene.lines(GangLine)] == [("set", 48)]


def test_a_wrapped_workload_was_submitted_with_its_wrapper(scene):
    kind = {"apiVersion": "workload.codeflare.dev/v1beta2", "kind": "AppWrapper"}
    wrapper = scene.put(kind | {"metadata": {"name": "wrapper", "labels": QUEUE}, "spec": {}})
    owner = scene.at(1500).put(job("train", 1), ownerReferences=references(wrapper))
    scene.finish(scene.pod(owner, "a", N1))
    assert scene.runs("team", "submitted", "start", "end") == [("speech", 1000, 1500, 1501)]


def test_volcano_holds_a_job_back_and_evicts_it(scene):
    spec = {
        "queue": "vision",
        "tasks": [{"name": "w", "replicas": 1, "template": job("", 1)["spec"]["template"]}],
    }
    kind = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job"}
    owner = scene.put(
        kind | {"metadata": {"name": "v"}, "spec": spec, "status": {"state": {"phase": "Pending"}}}
    )
    worker = scene.at(1400).pod(owner, "v-w-0", N1)
    owner = scene.put(owner | {"status": {"state": {"phase": "Running"}}})
    worker["status"]["conditions"].append({"type": "Ready", "status": "False", "reason": "Evict"})
    scene.at(2000).delete(worker)
    assert scene.lines(GangLine)[0].state == "Waiting"
    assert scene.runs("team", "submitted", "start", "outcome") == [("vision", 1000, 1400, "Preempted")]


def test_the_team_is_a_team_or_else_a_queue_or_else_the_namespace(scene):
    def team_of(name, queue):
        scene.finish(scene.pod(None, name, N1, labels={"kai.scheduler/queue": queue}))
        return scene.runs("team")[-1][0]

    assert (team_of("a", "vision"), team_of("b", "default-queue")) == ("vision", "ml")
    kind = {"apiVersion": "huddle.dev/v1alpha1", "kind": "Team"}
    scene.put(kind | {"metadata": {"name": "research"}, "spec": {"namespaces": ["ml"]}})
    assert team_of("c", "vision") == "research"


@pytest.mark.parametrize(
    ("declared", "written"),
    [("rack=2.5%", "rack=2.5%"), (f"{RACK}=100%,block=0%", "rack=100%,block=0%"), ("a lot", None)],
)
def test_a_slowdown_is_written_with_the_names_of_its_levels(scene, declared, written):
    scene.finish(scene.pod(None, "a", N1, annotations={"huddle.dev/slowdown": declared}))
    assert scene.runs("slowdown") == [(written,)]


def test_gpus_claimed_through_dra_count(scene):
    scene.put(node("b1-r3-n1", position("b1-r3-n1"), gpus=0))
    for obj in (
        *dra.classes(),
        dra.gpu_slice("b1-r3-n1", 8),
        dra.claim_template("four", dra.request(count=4)),
    ):
        scene.put(dict(obj))
    user = scene.pod(None, "a", "b1-r3-n1", **dra.claiming("four"))
    scene.at(2000).finish(user)
    assert scene.runs() == [(1000, 2000, 4, "Finished")]
    assert scene.lines(NodesLine)[-1].hosts["b1-r3-n1"].gpus == 8


def test_only_changes_to_nodes_are_written(scene):
    scene.at(2000).put(scene.objects["Node", N1])
    scene.at(3000).put(scene.objects["Node", N1] | {"spec": {"unschedulable": True}})
    scene.delete(scene.objects["Node", N2])
    whole, change = scene.lines(NodesLine)
    assert (whole.levels[:2], len(whole.hosts), whole.hosts[N3].domains[:2]) == (
        ("block", "rack"),
        4,
        ("b1", "b1-r2"),
    )
    assert (change.time, change.hosts[N1].in_service, change.hosts[N2], len(change.hosts)) == (
        3000,
        False,
        None,
        2,
    )


def test_an_unreadable_pod_stops_no_other(scene, caplog):
    scene.pod(None, "bad", N1, resources={"nvidia.com/gpu": "many"})
    scene.finish(scene.pod(None, "good", N2))
    assert scene.runs("job") == [("good",)]
    assert "Pod ml/bad cannot be read" in caplog.text


def test_what_happened_while_it_was_away_is_uncertain(scene):
    (_, done), (owner, gone), (_, stays) = (running(scene, name) for name in ("done", "gone", "stays"))
    scene.at(2000).kill()
    scene.at(2500).finish(*done)
    scene.delete(*gone, owner)
    _, brief = running(scene, "brief")
    scene.at(2600).finish(*brief)
    scene.at(3000).start()
    scene.at(4000).finish(*stays)
    scene.at(4500).kill()
    scene.start()
    assert scene.runs("job", "start", "end", "outcome", "uncertain") == [
        ("brief", 2500, 2600, "Finished", True),
        ("done", 1000, 2500, "Finished", True),
        ("gone", 1000, 2000, "Unknown", True),
        ("stays", 1000, 4000, "Finished", None),
    ]
    assert [(gap.since, gap.until) for gap in scene.lines(GapLine)] == [(2000, 3000), (4500, 4500)]


def test_pods_that_ended_before_the_record_began_are_left_out(scene):
    scene.kill()
    scene.path.unlink()
    scene.at(1100).finish(*running(scene, "old")[1])
    _, pods = running(scene, "lasting")
    scene.at(2000).start()
    scene.at(3000).finish(*pods)
    assert scene.runs("job", "start") == [("lasting", 1100)]


def test_a_crash_at_any_byte_of_a_write_neither_doubles_nor_loses_a_run(scene):
    _, (first, second) = running(scene)
    scene.at(2000).finish(second)
    before = scene.at(2001).path.stat().st_size
    whole = scene.at(2100).path.read_bytes()  # this write ends one run and begins the next
    scene.at(3000).kill()
    scene.finish(first)
    line_ends = [i for i in range(before, len(whole)) if whole[i] == ord("\n")]
    for size in {
        *random.Random(0).sample(range(before, len(whole)), 10),
        *line_ends,
        *(i + 1 for i in line_ends),
    }:
        scene.path.write_bytes(whole[:size] + b"\0" * (size % 2))
        scene.start()
        runs = scene.runs("start", "end", "gpus")
        assert runs in ([(1000, cut, 16), (cut, 3000, 8)] for cut in (2000, 2001)), whole[before:size]
        scene.kill()


@pytest.mark.parametrize("seed", range(5))
def test_restarts_change_no_run_whose_pods_are_still_there(scene, seed):
    rng, live, expected = random.Random(seed), {}, []
    for step in range(60):
        scene.at(scene.time + rng.choice((1, 20, 500)))
        if rng.random() < 0.3:
            (scene.kill if scene.recording else scene.start)()
        if live and rng.random() < 0.5:
            start, pods = live.pop(name := rng.choice(sorted(live)))
            scene.finish(*pods)
            expected.append((name, start, scene.time, 16))
        else:
            live[f"j{step}"] = scene.time, running(scene, f"j{step}")[1]
    scene.at(scene.time + 1).kill()
    scene.start()
    assert sorted(scene.runs("job", "start", "end", "gpus")) == sorted(expected)


def size_of(value, seen):
    """Counts the entries of all containers that the value leads to."""
    if id(value) in seen or isinstance(value, str | type):
        return 0
    seen.add(id(value))
    if isinstance(value, dict | list | set):
        parts = value.values() if isinstance(value, dict) else value
        return len(value) + sum(size_of(part, seen) for part in parts)
    return sum(size_of(part, seen) for part in getattr(value, "__dict__", {}).values())


def test_nothing_is_kept_of_gangs_that_have_gone(scene):
    for obj in (*dra.classes(), dra.gpu_slice(N3, 8), dra.claim_template("four", dra.request(count=4))):
        scene.put(dict(obj))
    sizes = []
    for number in range(6):
        owner, pods = running(scene, f"j{number}")
        others = [
            scene.pod(None, f"waits{number}"),
            scene.pod(None, f"dra{number}", N3, **dra.claiming("four")),
        ]
        others.append(scene.put(job(f"q{number}", 1, job_spec={"suspend": True}), labels=QUEUE))
        scene.at(scene.time + 100).delete(pods[0])
        scene.at(scene.time + 100).delete(pods[1], owner, *others)
        sizes.append(size_of(scene.at(scene.time + 100).recording, set()))
    assert sizes[-1] == sizes[1]


def test_a_second_recorder_is_refused(scene, capsys):
    assert execute(["record", "--runs", str(scene.path)]) == 1
    assert "another `huddle record` is writing to it" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "cause"), [("no/runs.jsonl", "No such file"), (".", "not a regular file")])
def test_a_bad_path_is_named(tmp_path, capsys, name, cause):
    assert execute(["record", "--runs", str(tmp_path / name)]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("text", ["my notes\n", "my notes", '{"a": [1,', '{\n  "a": 1\n}'])
def test_another_kind_of_file_is_left_alone(scene, text):
    scene.kill()
    scene.path.write_text(text)
    with pytest.raises(InputError, match=r"runs.jsonl:1: not JSON.*nothing is appended"):
        scene.start()
    assert scene.path.read_text() == text


def test_a_full_disk_stops_the_recorder_and_loses_nothing(scene, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    _, pods = running(scene)
    before = scene.at(2000).path.read_bytes()
    scene.finish(*pods)
    with monkeypatch.context() as patch, pytest.raises(HuddleError, match="cannot be written: No space left"):
        patch.setattr("os.fsync", full)
        scene.at(2001)
    assert scene.path.read_bytes() == before
    scene.kill()
    scene.start()
    assert scene.runs() == [(1000, 2000, 16, "Finished")]


def test_a_file_that_is_moved_away_stops_the_recorder(scene):
    scene.path.rename(scene.path.with_suffix(".old"))
    with pytest.raises(HuddleError, match="was moved or deleted"):
        scene.at(2000)


def test_a_stored_recording_is_carried_on(scene):
    scene.kill()
    shutil.copy(Path(__file__).parents[1] / "stored" / "recording.jsonl", scene.path)
    scene.at(1_770_000_000).start()
    assert scene.runs("job", "end", "outcome", "uncertain")[-1] == ("serve", 1_769_911_200, "Unknown", True)
    assert (scene.lines(GangLine)[-1].name, scene.lines(GangLine)[-1].state) == ("big", "Withdrawn")
