"""Fills a ClusterCache from objects in files, doing what the API server and the controllers would have done."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from huddle_operator.api import names, values
from huddle_operator.api.latency import LatencyMap
from huddle_operator.api.reservation import Reservation
from huddle_operator.api.settings import did_you_mean
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.settings import own_config_maps
from huddle_operator.errors import MALFORMED, InputError
from huddle_operator.gangs import records
from huddle_operator.latency.current import last_good, written_matrix
from huddle_operator.offline import expand, schema
from huddle_operator.offline.quotas import QuotaAdmission
from huddle_operator.raw import Json, describe, dig, group_of
from huddle_operator.read import nodes, workloads
from huddle_operator.read.annotations import abridged
from huddle_operator.read.dra import claims
from huddle_operator.read.kinds import CLUSTER_SCOPED, MODELS, Key, key_of
from huddle_operator.read.pods import PodRecord
from huddle_operator.read.policy import reservation_of
from huddle_operator.read.requests import requests_of
from huddle_operator.read.workloads.base import Member, is_over, owner_of
from huddle_operator.read.workloads.table import BUILT_IN, Table, steps

#: An object with where it came from.
Sourced = tuple[str, Json]
_Expanded = tuple[Json, Member | None]

_MOST_EXPANDED = 100_000  # pods, from all the workloads of one input

#: The workloads that these own are only parts of them, and are not planned alone.
_PLANNED_WHOLE = ("JobSet", "TrainJob", "LeaderWorkerSet", "MPIJob", "RayJob", "Pod")
_KINDS = {
    kind.lower(): kind
    for kind in ("Node", *(each.kind for each in (*BUILT_IN, *workloads.watched(BUILT_IN))))
}


def load(
    cache: ClusterCache,
    objects: Sequence[Sourced],
    namespace: str,
    now: float,
    admit: Callable[[Json], Json],
    *,
    as_stored: bool = False,
) -> list[str]:
    """Fill the cache, and return warnings. `admit` stands in for the webhook on the pods of expanded workloads.

    With `as_stored`, a workload that came from an API server has only the pods that are among the objects.
    """
    seen: dict[Key, Sourced] = {}
    for source, obj in objects:
        with _blaming(source, obj):
            obj = _completed(obj, namespace, now, seen)
            other_source, other = seen.setdefault(key_of(obj), (source, obj))
            if other != obj:
                raise InputError(f"is also in {other_source}, with other content")
    for source, obj in sorted(seen.values(), key=lambda item: _order(item[1])):
        with _blaming(source, obj):
            _add(cache, obj, now)

    for source, obj in (each for each in seen.values() if each[1]["kind"] == "ComputeDomain"):
        with _blaming(source, obj):
            if key_of(template := claims.channel_template(obj)) not in seen:
                cache.apply(template, now)

    quotas = QuotaAdmission(cache, [obj for _, obj in seen.values() if obj["kind"] == "Pod"])
    remarks: list[str] = []
    new = [each for each in seen.values() if not (as_stored and "resourceVersion" in each[1]["metadata"])]
    for source, obj, running in _to_expand(cache, new, now, remarks):
        with _blaming(source, obj):
            pods = list(expand.pods_of(running, cache.store))
            found = _add_expanded(cache, pods, now, admit, quotas) | _unknowns(pods)
            remarks += [f"{describe(obj)}: {remark}" for remark in sorted(found)]
    quotas.finish(now)
    cache.refresh(now)
    _check_resources(cache)
    return remarks


def _order(obj: Json) -> tuple[bool, tuple[bool, str]]:
    """Put pods last. Of two Gangs with one key, put the one that counts after the other."""
    return obj["kind"] == "Pod", records.precedence(obj) if obj["kind"] == "Gang" else (False, "")


def add_gang(cache: ClusterCache, gang: Json) -> None:
    """Add a stored Gang. It counts even if it has no pods now, as it may keep room for them."""
    cache.records[key := records.gang_key(gang)] = records.record_from(gang)
    cache.touch(key)


def _add(cache: ClusterCache, obj: Json, now: float) -> None:
    if (group_of(obj), obj["kind"]) == (names.GROUP, "Gang"):
        add_gang(cache, obj)
    elif obj["kind"] == "Pod":
        _add_pod(cache, obj, now, None)
    else:
        if obj["kind"] == "Node":
            nodes.node_of(obj)
        cache.apply(obj, now)


def _to_expand(
    cache: ClusterCache, objects: Sequence[Sourced], now: float, remarks: list[str]
) -> list[tuple[str, Json, Json]]:
    """Return each workload that has no pods or Gang yet, with its source and the object that would make them.

    Raise InputError if they come to too many pods in all.
    """
    present = {name for pod in cache.pods.values() for name in _workloads_of(pod, cache.kinds)}
    owners = ((key.partition("/")[0], record.owner) for key, record in cache.records.items())
    present |= {(namespace, owner.kind, owner.name) for namespace, owner in owners if owner}
    for _, obj in objects:
        if (owner := owner_of(obj)) and owner.kind not in _PLANNED_WHOLE:
            # What the owner has made is planned instead.
            present.add((obj["metadata"].get("namespace", ""), owner.kind, owner.name))
    found, pods = [], 0
    for source, obj in objects:
        with _blaming(source, obj):
            if (
                not expand.is_workload(obj, cache.store)
                or _is_running(obj, present, cache.kinds)
                or is_over(obj)
            ):
                continue
            unplanned: list[str] = []
            for running in expand.as_run(obj, cache.store, unplanned):
                cache.apply(running, now)
                if (pods := pods + expand.count_pods(running, cache.store)) > _MOST_EXPANDED:
                    raise InputError(
                        f"spec: with this workload, the input comes to {pods} pods, "
                        f"which is over the limit of {_MOST_EXPANDED}"
                    )
                found.append((source, obj, running))
            remarks += [f"{describe(obj)}: {remark}" for remark in unplanned]
    return found


def _workloads_of(pod: PodRecord, kinds: Table) -> Iterator[tuple[str, str, str]]:
    """Yield the namespace, kind and name of each workload that the pod shows to be running."""
    if pod.owner:
        yield pod.namespace, pod.owner.kind, pod.owner.name
        yield pod.namespace, "Deployment", pod.workload if pod.owner.kind == "ReplicaSet" else ""
    for label in kinds.named_by.keys() & pod.labels.keys():
        yield from ((pod.namespace, kind, pod.labels[label]) for kind in kinds.named_by[label])


def _is_running(obj: Json, present: set[tuple[str, str, str]], kinds: Table) -> bool:
    meta, owner, entry = obj["metadata"], owner_of(obj), kinds.of(obj)
    if owner and owner.kind in _PLANNED_WHOLE:
        return True  # that one is planned in its place
    made = [(each.kind, dig(obj, *steps(each.named))) for each in (entry.runs if entry else ()) if each.named]
    return any((meta.get("namespace"), *each) in present for each in ((obj["kind"], meta["name"]), *made))


def _add_expanded(
    cache: ClusterCache,
    pods: list[_Expanded],
    now: float,
    admit: Callable[[Json], Json],
    quotas: QuotaAdmission,
) -> set[str]:
    """Add those of a workload's pods that the quotas admit, and return warnings about the others."""
    opted_in = any(cache.scope.gates_of(pod) for pod, _ in pods)
    refused: Counter[str] = Counter()
    for pod, member in pods:
        if not opted_in:
            pod["spec"]["schedulingGates"] = [
                *(pod["spec"].get("schedulingGates") or ()),
                {"name": names.GATE},
            ]
        pod = admit(pod)
        if cause := quotas.refusal(pod):
            refused[cause] += 1
        else:
            _add_pod(cache, pod, now, member)
    return {
        f"{count} of its {len(pods)} pods would not be created: {cause}" for cause, count in refused.items()
    }


def _unknowns(pods: list[_Expanded]) -> set[str]:
    """Return warnings about what the workload's pods will have that is not known here."""
    if any(pod["spec"].get("runtimeClassName") for pod, _ in pods):
        return {"what runtimeClassName adds to its pods is not known before they exist"}
    return set()


@contextmanager
def _blaming(source: str, obj: Json) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        cause = str(error).removeprefix(f"{describe(obj)}: ")
        raise InputError(abridged(f"{source}: {describe(obj)}: {cause}")) from None
    except MALFORMED as error:
        cause = f"a field is missing or of the wrong type: {error}"
        raise InputError(abridged(f"{source}: {describe(obj)}: {cause}")) from None


def _completed(obj: Json, namespace: str, now: float, seen: dict[Key, Sourced]) -> Json:
    """Return the object with the name, namespace, UID and creation time that the API server would give it."""
    schema.check(obj)
    if group_of(obj) == names.GROUP and obj["kind"] not in (known := ("Gang", *MODELS)):
        raise InputError(f"is not a kind of Huddle's; {did_you_mean(obj['kind'], known)}")
    if not (obj["kind"].isascii() and obj["kind"].isalnum()):
        raise InputError("is not a kind, which is written in plain letters and digits")
    if (spelt := _KINDS.get(obj["kind"].lower(), obj["kind"])) != obj["kind"]:
        raise InputError(f"is not a kind; did you mean {spelt}?")
    obj = {**obj, "metadata": (meta := dict(obj["metadata"]))}
    if obj["kind"] not in CLUSTER_SCOPED:
        meta["namespace"] = meta.get("namespace") or namespace
    if not meta.get("name"):
        if not (base := str(meta.get("generateName") or "").rstrip("-")):
            raise InputError("metadata.name: is missing")
        meta["name"], copies = base, 1
        while key_of(obj) in seen:
            copies += 1
            meta["name"] = f"{base}-{copies}"
    meta["creationTimestamp"] = meta.get("creationTimestamp") or values.rfc3339(now)
    if obj["kind"] == "Pod":
        meta["uid"] = meta.get("uid") or f"{meta['namespace']}/{meta['name']}"
    else:
        meta["uid"] = meta.get("uid") or ""
    return obj


def _add_pod(cache: ClusterCache, pod: Json, now: float, member: Member | None) -> None:
    requests_of(pod)
    cache.apply(expand.with_priority(pod, cache.store), now, member)


def _check_resources(cache: ClusterCache) -> None:
    for reservation in cache.store.models(Reservation).values():
        reservation_of(reservation, cache.levels)
    for latency_map in cache.store.models(LatencyMap).values():
        if not last_good(latency_map):
            written_matrix(latency_map, own_config_maps(cache.store))
