"""Converts the queues of Kueue, KAI and Volcano to Teams, and says what is lost."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from huddle_operator.api import values
from huddle_operator.api.team import Team
from huddle_operator.errors import InputError
from huddle_operator.offline.queues import kai, kueue, volcano
from huddle_operator.offline.queues.draft import Draft, ancestors
from huddle_operator.raw import Json, describe, group_of
from huddle_operator.words import listed

_QUEUE_KEYS = ("kai.scheduler/queue", "runai/queue", "scheduling.volcano.sh/queue-name", "queue")
_READ_BY_KUEUE = ("ClusterQueue", "Cohort", "LocalQueue", "ResourceFlavor")


def teams_for(objects: Sequence[Json]) -> tuple[list[Json], list[str]]:
    """Return the Teams, and a sentence for each thing that they do not carry over."""
    objects = _without_repeats(objects)
    remarks: list[tuple[str, str]] = []
    drafts = [*kueue.drafts(objects, remarks), *_kai_and_volcano(objects, remarks)]
    if not drafts:
        raise InputError("the input has no ClusterQueue of Kueue's, and no Queue of KAI's or Volcano's")
    by_name: dict[str, Draft] = {}
    for draft in drafts:
        if (first := by_name.setdefault(draft.name, draft)) is not draft:
            raise InputError(
                f"{first.origin} and {draft.origin} would be one Team; rename one, or leave it out"
            )
    parents = {draft.parent for draft in drafts}
    for draft in drafts:
        _finish(draft, ancestors(draft, by_name), draft.name in parents)
        Team.parse(draft.manifest())
        remarks += [(draft.origin, remark) for remark in draft.remarks]
    origins = defaultdict[str, dict[str, None]](dict)
    for origin, remark in remarks:
        origins[remark][origin] = None
    return [draft.manifest() for draft in drafts], [f"{listed([*o], 200)}: {r}" for r, o in origins.items()]


def _without_repeats(objects: Sequence[Json]) -> list[Json]:
    found: dict[tuple[str, str], Json] = {}
    for obj in objects:
        first = found.setdefault((group_of(obj), describe(obj)), obj)
        if obj["kind"] in (*_READ_BY_KUEUE, "Queue") and first.get("spec") != obj.get("spec"):
            raise InputError(f"{describe(obj)} is in the input twice, with different specs; keep one")
    return list(found.values())


def _kai_and_volcano(objects: Sequence[Json], remarks: list[tuple[str, str]]) -> list[Draft]:
    """Any namespace may use these queues. So a Team gets those whose jobs name it, or all if no job is given."""
    drafts, users = [], defaultdict[str, set[str]](set)
    for obj in objects:
        group, kind = group_of(obj), obj["kind"]
        if (group, kind) == (kai.GROUP, "Queue"):
            drafts.append(kai.draft_of(obj))
        elif (group, kind) == (volcano.GROUP, "Queue"):
            if volcano.is_root(obj):
                remarks.append((describe(obj), "it stands for the whole cluster, so it makes no Team"))
            else:
                drafts.append(volcano.draft_of(obj))
        elif named := set(_queues_named(obj)):
            for name in named:
                users[name].add(
                    str(obj["metadata"].get("name" if kind == "Namespace" else "namespace") or "default")
                )
        elif _is_lost(group, kind):
            remarks.append(
                (describe(obj), "not carried over, as no Team is made from this kind and apiVersion")
            )
    parents, any_used = {draft.parent for draft in drafts}, any(draft.name in users for draft in drafts)
    for draft in drafts:
        draft.namespaces = users.get(draft.name, set())
        draft.selector = None if any_used or draft.name in parents else {}
    return drafts


def _is_lost(group: str, kind: str) -> bool:
    """Return whether an object that is not converted seems to be a queue, or a scheduler's setting."""
    if group == kueue.GROUP:
        return kind not in (*_READ_BY_KUEUE, "Workload")
    return kind != "PodGroup" if group in (kai.GROUP, volcano.GROUP) else kind.endswith(("Queue", "Cohort"))


def _queues_named(data: Any) -> Iterator[str]:
    """Yield the queues that an object names, at any depth: by label, by annotation, or as a PodGroup does."""
    for key, value in (
        data.items() if isinstance(data, dict) else enumerate(data if isinstance(data, list) else ())
    ):
        if key in _QUEUE_KEYS and isinstance(value, str):
            yield value
        else:
            yield from _queues_named(value)


def _finish(draft: Draft, above: Sequence[Draft], is_parent: bool) -> None:
    if draft.selector == {}:
        draft.remarks.append(
            "the Team selects every namespace, so pods that name no queue may count towards it; to list its "
            "namespaces, add the LocalQueues, PodGroups or jobs to the input"
        )
    elif not (draft.namespaces or draft.selector or is_parent):
        draft.remarks.append("the input lets no namespace use it; add spec.namespaces to the Team")
    inherited = max((values.duration(each.min_run_time or "0") for each in above), default=0)
    if draft.min_run_time and values.duration(draft.min_run_time) < inherited:
        draft.remarks.append(
            "its minimum run time is shorter than a parent's, and for a Team the longer counts"
        )
