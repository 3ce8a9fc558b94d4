"""The syntax of each `huddle.dev/` annotation, for pods and for a policy's defaults alike."""

import difflib
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from huddle_operator.api import names, values
from huddle_operator.errors import InputError


def _name(text: str) -> str:
    if not text.strip():
        raise InputError("is empty")
    return text


def _boolean(text: str) -> bool:
    if text not in ("true", "false"):
        raise InputError(f'{values.shown(text)} is neither "true" nor "false"')
    return text == "true"


def _bounds(text: str) -> dict[str, int]:
    """Read `edge-1=25ms,db=40ms` as microseconds by origin."""
    bounds: dict[str, int] = {}
    for part in text.split(","):
        origin, _, limit = (word.strip() for word in part.partition("="))
        if not origin or not limit:
            raise InputError(f"{values.shown(part)} is not a bound such as edge-1=25ms")
        if origin in bounds:
            raise InputError(f"{values.shown(origin)} is bounded twice")
        bounds[origin] = round(values.duration(limit) * 1e6)
    return bounds


_SYNTAX: dict[str, Callable[[str], Any]] = {
    names.GANG_SIZE: partial(values.count, least=1),
    names.MIN_SIZE: partial(values.count, least=1),
    names.RANK: values.count,
    names.MAX_WAIT: values.duration,
    names.SEGMENT_SIZE: partial(values.count, least=1),
    names.PIPELINE_SIZE: partial(values.count, least=1),
    names.DURATION: values.duration,
    names.MAX_LATENCY: _bounds,
    names.SPARES: values.count,
    names.BACKUP: _boolean,
    names.SLOWDOWN: values.slowdown,
    names.RESTART_COST: values.duration,
}


def did_you_mean(word: str, known: Collection[str]) -> str:
    """Return a clause that suggests the closest known word, or else lists them all."""
    close = difflib.get_close_matches(word[:320].lower(), known, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"


def parse_setting(key: str, text: str, allowed: Collection[str] = names.USER_KEYS) -> Any:
    if key not in allowed:
        words = [known.removeprefix(names.PREFIX) for known in allowed]
        hint = did_you_mean(key.removeprefix(names.PREFIX), words).replace("mean ", f"mean {names.PREFIX}")
        raise InputError(
            f"{key if len(key) <= 317 else values.shown(key)} is not a key that Huddle reads here; {hint}"
        )
    if len(text) > names.MAX_ANNOTATION_LENGTH:
        raise InputError(f"{key}: {len(text)} characters is over the limit of {names.MAX_ANNOTATION_LENGTH}")
    try:
        return _SYNTAX.get(key, _name)(text)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def levels_named(key: str, value: Any) -> list[str]:
    """Return the levels that a parsed setting refers to. Most settings refer to none."""
    if key in (names.REQUIRED_LEVEL, names.PREFERRED_LEVEL, names.SEGMENT_LEVEL, names.SPREAD_LEVEL):
        return [value]
    return list(value) if key == names.SLOWDOWN else []
