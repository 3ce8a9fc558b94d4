"""From the name that someone typed to the gang that they meant."""

import difflib
from collections.abc import Collection

from huddle_operator.api.values import shown
from huddle_operator.errors import InputError
from huddle_operator.translate.report import gang_names
from huddle_operator.translate.view import View
from huddle_operator.translate.wording import listed
from huddle_operator.translate.world import World


def find_gang(world: World, word: str, namespace: str | None) -> View:
    """`word` is [NAMESPACE/]NAME, of a gang, its workload or one of its pods. No namespace means any."""
    stated, _, name = word.rpartition("/")
    namespace = stated or namespace
    shown_as = gang_names(world)
    views = [world.views[key] for key in shown_as if namespace in (None, world.views[key].id.namespace)]
    found = (
        [view for view in views if name in (shown_as[view.id.key], view.id.name)]
        or [view for view in views if name in (view.id.workload, view.workload[1])]
        or [view for view in views if any(pod.name == name for pod in view.pods)]
    )
    if not found:
        for pod in world.pods.values():
            if name in (pod.name, pod.workload) and namespace in (None, pod.namespace) and not pod.gate:
                raise InputError(
                    f"{pod.namespace}/{name} is in no gang: its pods did not come through Huddle's gate"
                )
        known = {(world.views[key].id.namespace, its_name) for key, its_name in shown_as.items()}
        raise no_such_gang(name, namespace, known)
    if len(found) > 1:
        choices = sorted(f"{view.id.namespace}/{view.pods[0].name}" for view in found)
        names = sorted({f"{view.id.namespace}/{shown_as[view.id.key]}" for view in found})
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
