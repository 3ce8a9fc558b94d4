"""From the name that someone typed to the gang that they meant."""

import difflib
from collections.abc import Collection

from huddle_operator.api.values import shown
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.errors import InputError
from huddle_operator.gangs.state import GangState
from huddle_operator.raw import Json, dig
from huddle_operator.read.workloads import watched
from huddle_operator.read.workloads.base import has_ended, is_suspended
from huddle_operator.read.workloads.trainjob import TRAIN_JOB
from huddle_operator.report.plan import gang_names
from huddle_operator.report.wording import holder_name
from huddle_operator.words import listed

_KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"


class Suspended(InputError):
    """The name is that of a suspended workload, which has no gang until it is resumed."""

    def __init__(self, workload: Json, why: str) -> None:
        super().__init__(why)
        self.workload = workload


class Shadowed(InputError):
    """The name is that of a job which another scheduler places, and which Huddle watches in shadow mode."""

    def __init__(self, key: str) -> None:
        super().__init__(f"{holder_name(key)} is only watched in shadow mode; another scheduler places it")
        self.key = key


def find_gang(cache: ClusterCache, word: str, namespace: str | None) -> GangState:
    """Return the gang that [NAMESPACE/]NAME means: its own name, its workload's or one of its pods'.

    No namespace means any. Raises InputError, with the cause, unless there is exactly one such gang.
    """
    stated, _, name = word.rpartition("/")
    namespace = stated or namespace
    shown_as = gang_names(cache)
    gangs = [cache.gang_states[key] for key in shown_as]
    gangs = [gang_state for gang_state in gangs if namespace in (None, gang_state.id.namespace)]
    found = (
        [gang_state for gang_state in gangs if name in (shown_as[gang_state.id.key], gang_state.id.name)]
        or [gang_state for gang_state in gangs if name in (gang_state.id.workload, gang_state.workload[1])]
        or [gang_state for gang_state in gangs if any(pod.name == name for pod in gang_state.pods)]
    )
    if not found:
        _refuse_if_ungated(cache, name, namespace)
        if workloads := _workloads(cache, name, namespace):
            raise _without_pods(workloads[0])
        known = {(cache.gang_states[key].id.namespace, its_name) for key, its_name in shown_as.items()}
        raise no_such_gang(name, namespace, known)
    if len(found) > 1:
        choices = sorted(f"{pod.namespace}/{pod.name}" for gang_state in found for pod in gang_state.pods[:1])
        names = sorted({f"{gang_state.id.namespace}/{shown_as[gang_state.id.key]}" for gang_state in found})
        hint = listed(names, 6) if len(names) == len(found) else f"by a pod, such as {listed(choices)}"
        raise InputError(f"{shown(word)} could be {len(found)} gangs; name one: {hint}")
    return found[0]


def _refuse_if_ungated(cache: ClusterCache, name: str, namespace: str | None) -> None:
    """Raise InputError if the name is that of a pod or job which has never had Huddle's gate."""
    for pod in cache.pods.values():
        its_names = pod.name, pod.workload, pod.member.gang.name if pod.member else pod.name
        if name in its_names and namespace in (None, pod.namespace) and not pod.gate:
            if (record := cache.records.get(pod.holder)) and record.status.shadow:
                raise Shadowed(pod.holder)
            raise InputError(
                f"{pod.namespace}/{name} is in no gang: its pods did not come through Huddle's gate"
            )


def _workloads(cache: ClusterCache, name: str, namespace: str | None) -> list[Json]:
    """Return the workloads of that name. Those that make others, as a TrainJob makes a JobSet, come first."""
    objects = (obj for kind in (TRAIN_JOB, *watched(cache.kinds)) for obj in cache.store.all(kind))
    return [
        o
        for o in objects
        if o["metadata"]["name"] == name and namespace in (None, o["metadata"]["namespace"])
    ]


def _without_pods(workload: Json) -> InputError:
    meta, kind = workload["metadata"], workload["kind"]
    subject = f"the {kind} {meta['namespace']}/{meta['name']}"
    if is_suspended(workload):
        why = f"{subject} is suspended, so it has no pods for Huddle to place"
        if queue := dig(meta, "labels", _KUEUE_QUEUE):
            where = f"kubectl describe workloads -n {meta['namespace']}"
            return Suspended(
                workload, f"{why}; Kueue resumes it once the queue {queue} admits it: see `{where}`"
            )
        return Suspended(workload, f"{why}; it joins the queue when it is resumed")
    if has_ended(workload):
        return InputError(f"{subject} has ended, so it has no gang any more")
    where = f"kubectl describe {kind.lower()} {meta['name']} -n {meta['namespace']}"
    return InputError(f"{subject} has no pod that came through Huddle's gate; `{where}` may say why")


def no_such_gang(
    name: str, namespace: str | None, known: Collection[tuple[str, str]], noun: str = "gang"
) -> InputError:
    """Return the error for an unknown name, with a hint from the `known` namespaces and names."""
    problem = f"there is no {noun} {shown(name)}" + (f" in the namespace {namespace}" if namespace else "")
    nearest_first = sorted(known, key=lambda gang: (gang[0] != namespace, gang))
    if close := difflib.get_close_matches(name.lower(), {each for _, each in known}, n=1):
        meant = next(gang for gang in nearest_first if gang[1] == close[0])
        return InputError(f"{problem}; did you mean {'/'.join(meant)}?")
    if known:
        return InputError(f"{problem}; choose from {listed(['/'.join(gang) for gang in nearest_first], 6)}")
    return InputError(f"{problem}, nor any other")
