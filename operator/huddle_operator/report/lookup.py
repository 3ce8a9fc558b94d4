"""From the name that someone typed to the gang that they meant."""

import difflib
from collections.abc import Collection

from huddle_operator.api.values import shown
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.errors import InputError
from huddle_operator.gangs.state import GangState
from huddle_operator.report.plan import gang_names
from huddle_operator.words import listed


def find_gang(cache: ClusterCache, word: str, namespace: str | None) -> GangState:
    """`word` is [NAMESPACE/]NAME, of a gang, its workload or one of its pods. No namespace means any."""
    stated, _, name = word.rpartition("/")
    namespace = stated or namespace
    shown_as = gang_names(cache)
    views = [
        cache.gang_states[key] for key in shown_as if namespace in (None, cache.gang_states[key].id.namespace)
    ]
    found = (
        [gang_state for gang_state in views if name in (shown_as[gang_state.id.key], gang_state.id.name)]
        or [gang_state for gang_state in views if name in (gang_state.id.workload, gang_state.workload[1])]
        or [gang_state for gang_state in views if any(pod.name == name for pod in gang_state.pods)]
    )
    if not found:
        for pod in cache.pods.values():
            if name in (pod.name, pod.workload) and namespace in (None, pod.namespace) and not pod.gate:
                raise InputError(
                    f"{pod.namespace}/{name} is in no gang: its pods did not come through Huddle's gate"
                )
        known = {(cache.gang_states[key].id.namespace, its_name) for key, its_name in shown_as.items()}
        raise no_such_gang(name, namespace, known)
    if len(found) > 1:
        choices = sorted(f"{gang_state.id.namespace}/{gang_state.pods[0].name}" for gang_state in found)
        names = sorted({f"{gang_state.id.namespace}/{shown_as[gang_state.id.key]}" for gang_state in found})
        hint = listed(names, 6) if len(names) == len(found) else f"by a pod, such as {listed(choices)}"
        raise InputError(f"{shown(word)} could be {len(found)} gangs; name one: {hint}")
    return found[0]


def no_such_gang(
    name: str, namespace: str | None, known: Collection[tuple[str, str]], noun: str = "gang"
) -> InputError:
    """`known` are namespaces with names."""
    problem = f"there is no {noun} {shown(name)}" + (f" in the namespace {namespace}" if namespace else "")
    nearest_first = sorted(known, key=lambda gang: (gang[0] != namespace, gang))
    if close := difflib.get_close_matches(name.lower(), {each for _, each in known}, n=1):
        meant = next(gang for gang in nearest_first if gang[1] == close[0])
        return InputError(f"{problem}; did you mean {'/'.join(meant)}?")
    if known:
        return InputError(f"{problem}; choose from {listed(['/'.join(gang) for gang in nearest_first], 6)}")
    return InputError(f"{problem}, nor any other")
