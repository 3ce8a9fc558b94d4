"""Each remedy of `huddle explain`, carried out on the objects as a person would, lets the gang start."""

import copy
import random
from collections import Counter

from huddle_operator.api import names
from huddle_operator.api.values import rfc3339, timestamp
from huddle_operator.sandbox.nodes import HOST, tree
from huddle_operator.sandbox.workloads import job
from huddle_placement.advice.remedies import RemedyKind
from tests.cluster.harness import custom
from tests.unit.test_views import NOW, huddle, running

__all__ = ["huddle"]

HOUR, START = 3600, timestamp(NOW)
MINE = "mine"


def timed(name, *nodes, hours=None, gpus=8):
    """A running Job that declares that it ends in so many hours. It is overdue if they are negative."""
    objects = running(name, *nodes, gpus=gpus)
    for each in objects[1:] if hours else ():
        marks = {names.DURATION: f"{10 + hours}h", names.PINNED_AT: rfc3339(START - 10 * HOUR)}
        each["metadata"]["annotations"] |= marks
    return objects


def queued(name, size, minutes, **options):
    """A Job that has waited for so many minutes."""
    obj = job(name, size, **options)
    obj["metadata"]["creationTimestamp"] = rfc3339(START - 60 * minutes)
    return obj


def broken(name, nodes, annotations):
    """A running Job whose last pod waits for a node."""
    objects = running(name, *nodes, "lost")
    for each in objects[1:]:
        each["metadata"]["annotations"] |= annotations
    last = objects[-1]
    del last["spec"]["nodeName"], last["metadata"]["annotations"][names.RELEASED_GATE]
    last["spec"]["schedulingGates"] = [{"name": names.GATE}]
    return objects


def random_cluster(rng):
    """Two blocks of two racks of two nodes, mostly taken, with a queue that has the Job `mine` in it."""
    nodes, objects, marks = tree(2, 2, 2), [], {}
    if level := rng.choice([None, "block", "rack"]):
        marks[names.REQUIRED_LEVEL] = level
    is_broken, is_reserved = level == "rack" and rng.random() < 0.5, rng.random() < 0.4
    if is_broken:
        objects += broken(MINE, ["b1-r1-n1"], marks)
    else:
        objects.append(
            queued(MINE, 2 if level == "rack" else rng.choice([2, 2, 3, 4]), 30, annotations=marks)
        )
    hours = rng.choice([[None], [1, 2, 3, 4], [None, -1, 1, 2]])
    is_fragmented = level == "rack" and not is_broken  # then every rack has one busy node
    for number, node in enumerate(nodes[is_broken : 6 if is_reserved else 8]):
        if not is_fragmented:
            objects += spoil_or_fill(rng, node, f"run{number}", hours)
        elif number % 2:
            objects += timed(f"run{number}", node["metadata"]["name"], hours=rng.choice(hours))
    if is_reserved:
        owners = [rng.choice(["default", "others"])]
        objects.append(custom("Reservation", "kept", nodeNames=["b2-r2-n1", "b2-r2-n2"], namespaces=owners))
    for number in range(rng.randint(0, 3)):
        its = {names.DURATION: "5h"} if hours != [None] else {}
        objects.append(queued(f"rival{number}", rng.randint(1, 3), rng.choice([10, 60]), annotations=its))
    if rng.random() < 0.3:
        objects.append(custom("PlacementPolicy", "main", starvation={"after": "20m"}))
    return [*nodes, *objects]


def spoil_or_fill(rng, node, job, hours):
    """Takes the node out of use, or returns running Jobs that fill it, or leaves it free."""
    fate = rng.randrange(14)
    if fate == 0:
        node["spec"] |= {"unschedulable": True, "taints": [taint("node.kubernetes.io/unschedulable")]}
    elif fate == 1:
        node["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    elif fate == 2:
        node["spec"]["taints"] = [taint("special")]
    pods, name = rng.choice([1, 1, 2]) if 2 < fate < 10 else 0, node["metadata"]["name"]
    return [
        obj for n in range(pods) for obj in timed(f"{job}{n}", name, hours=rng.choice(hours), gpus=8 // pods)
    ]


def taint(key):
    return {"key": key, "effect": "NoSchedule"}


def find(objects, kind, name):
    return next(obj for obj in objects if (obj["kind"], obj["metadata"]["name"]) == (kind, name))


def without(objects, *holders):
    """The objects, less these Jobs and their pods."""
    gone = {holder.rpartition("/")[2] for holder in holders}
    return [obj for obj in objects if obj["metadata"]["name"].partition("-")[0] not in gone]


def resubmitted(objects):
    """The pod template of `mine`, which loses its age."""
    mine = find(objects, "Job", MINE)
    mine["metadata"]["creationTimestamp"] = NOW
    return mine["spec"]["template"]


def end_holders(objects, remedy, huddle):
    waiting = [gang["name"] for gang in huddle.json(objects, "plan")["gangs"]]
    ahead = waiting[: waiting.index(MINE)] if "count" in remedy else []
    objects[:] = without(objects, *remedy.get("holders", ()), *remedy.get("overdue", ()), *ahead)


def mend_nodes(objects, remedy, _):
    for node in (find(objects, "Node", name) for name in remedy["nodes"]):
        if remedy["kind"] == "Uncordon":
            node["spec"] |= {"unschedulable": False, "taints": []}
        else:
            node["status"]["conditions"] = [{"type": "Ready", "status": "True"}]


def add_nodes(objects, remedy, _):
    for number in range(remedy["count"]):
        node, name = copy.deepcopy(find(objects, "Node", remedy["nodes"][0])), f"new{number}"
        node["metadata"]["name"], node["spec"], node["status"]["conditions"] = name, {}, []
        node["metadata"]["labels"] |= {names.HOSTNAME: name, HOST: name}
        objects.append(node)


def loosen(objects, remedy, _):
    marks = resubmitted(objects)["metadata"]["annotations"]
    assert marks.pop(names.REQUIRED_LEVEL) == remedy["level"]
    marks |= {names.REQUIRED_LEVEL: remedy["name"]} if "name" in remedy else {}


def restart(objects, remedy, _):
    objects[:] = [*without(objects, MINE), queued(MINE, 2, 600, annotations={names.REQUIRED_LEVEL: "rack"})]


CARRY_OUT = {
    "Wait": end_holders,
    "StopOverdue": end_holders,
    "Uncordon": mend_nodes,
    "RecoverNodes": mend_nodes,
    "AddNodes": add_nodes,
    "LoosenLevel": loosen,
    "Move": restart,
    "EndReservation": lambda objects, r, _: objects.remove(find(objects, "Reservation", r["name"])),
    "UseReservation": lambda objects, r, _: resubmitted(objects)["metadata"]["annotations"].update(
        {names.RESERVATION: r["name"]}
    ),
    "TolerateTaint": lambda objects, r, _: resubmitted(objects)["spec"].update(
        tolerations=[{"key": r["name"], "operator": "Exists"}]
    ),
}


def start_of_mine(huddle, objects):
    """Lets the hours pass, as a cluster would, with `huddle plan` for the operator. Returns when `mine` starts."""
    objects, ends = copy.deepcopy(objects), {}
    for obj in objects:
        if duration := obj["metadata"].get("annotations", {}).get(names.DURATION):
            ends[obj["metadata"]["name"].partition("-")[0]] = int(duration[:-1]) - 10
    for hour in range(25):
        if hour and hour not in ends.values():
            continue
        objects = without(objects, *(name for name, end in ends.items() if end == hour))
        for gang in huddle.json(objects, "plan", now=rfc3339(START + hour * HOUR))["gangs"]:
            if gang["state"] == "Placed" and gang["name"] == MINE:
                return rfc3339(START + hour * HOUR)
            if gang["state"] == "Placed":
                ends[gang["name"]] = hour + 5
                nodes = [pod["node"] for pod in gang["pods"]]
                objects = [*without(objects, gang["name"]), *timed(gang["name"], *nodes, hours=hour + 5)]
    return None


def with_supposed_ends(objects, gang):
    """The objects, in which each blocker that declares no duration ends an hour after the one before."""
    objects = copy.deepcopy(objects)
    unknown = [each["name"] for each in gang["blockers"] if not each["endsAt"] and each["state"] == "Bound"]
    for hours, name in enumerate(unknown, 1):
        marks = timed(name, "", hours=hours)[1]["metadata"]["annotations"]
        find(objects, "Pod", f"{name}-0")["metadata"]["annotations"] |= marks
    return objects


def check(huddle, objects, gang, remedy):
    if "until" in remedy:
        assert start_of_mine(huddle, objects) == remedy["until"] == gang["expectedStart"]
    elif remedy["kind"] == "HoldRoom":
        objects = with_supposed_ends(objects, gang)
        policy = custom("PlacementPolicy", "main", starvation={"after": "0s", "minPods": remedy["count"]})
        assert (start_of_mine(huddle, [*objects, policy]) or "never") < (
            start_of_mine(huddle, objects) or "never"
        )
    else:
        CARRY_OUT[remedy["kind"]](objects := copy.deepcopy(objects), remedy, huddle)
        states = {each["name"]: each["state"] for each in huddle.json(objects, "plan")["gangs"]}
        assert states[MINE] == "Placed"


def test_each_remedy_lets_the_gang_start(huddle):
    tried = Counter()
    for seed in range(40):
        objects = random_cluster(random.Random(seed))
        for booked in huddle.json(objects, "plan").get("reservations", ()):
            find(objects, "Reservation", booked["name"])["status"] = {"nodes": booked["nodes"]}
        gang = huddle.json(objects, "explain", MINE)
        overdue = {f"default/{each['name']}" for each in gang["blockers"] if each["state"] == "Overdue"}
        assert gang["remedies"] or gang["state"] == "Placed" or gang["reason"] == "NeverFits", seed
        for remedy in gang["remedyDetails"]:
            if remedy["kind"] != "Defrag":  # test_views_defrag.py carries that one out
                assert overdue.isdisjoint(remedy.get("holders", ())), seed
                try:
                    check(huddle, objects, gang, remedy)
                except AssertionError as error:
                    raise AssertionError(f"seed {seed}: {remedy}") from error
                tried[remedy["kind"]] += 1
    assert set(tried) == set(RemedyKind), tried


def test_nodes_are_added_to_the_emptiest_of_the_racks_that_are_too_small(huddle):
    large = job(MINE, 3, annotations={names.REQUIRED_LEVEL: "rack"})
    answer = huddle.json([*tree(1, 2, 2), *running("other", "b1-r1-n1"), large], "explain", MINE)
    assert answer["reason"] == "NeverFits"
    assert "add 1 node like b1-r2-n1 to rack b1-r2" in answer["remedies"]
