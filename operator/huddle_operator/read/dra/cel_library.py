"""CEL with the functions that Kubernetes adds to it.

A quantity is the map `{"thousandths": 1500}` here, and a version is `{"version": "1.2.3"}`.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

from huddle_operator.api import values
from huddle_operator.errors import InputError

_Map = dict[str, Any]
_VERSION = re.compile(r"(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(?:-([\w.-]+))?(?:\+[\w.-]+)?")


def compiled(text: str) -> Callable[[_Map], bool | str]:
    """Return a function that says whether a device matches, or else why the expression fails on it."""
    try:
        expression = _environment().compile(text)
    except RuntimeError as error:
        raise InputError(f"is not valid CEL: {_cause(error)}") from None

    def evaluate(device: _Map) -> bool | str:
        try:
            result = expression.eval(data={"device": device})
        except RuntimeError as error:
            return _cause(error)
        if result.type() == cel.Type.ERROR:
            return _cause(result.value())
        return bool(result.value()) if result.type() == cel.Type.BOOL else "its result is not true or false"

    return evaluate


def _cause(error: object) -> str:
    line = str(error).partition("\n")[0][:200]
    return re.sub(r"^(?:[A-Z_]+: )*(?:<input>:)?| \[[A-Z_]+\]$| \(in container ''\)", "", line) or "an error"


def _quantity(text: str) -> _Map:
    return {"thousandths": values.quantity(text.removeprefix("-"), 1000) * (-1 if text[:1] == "-" else 1)}


def _version(text: str, normalise: bool = False) -> _Map:
    if normalise and re.fullmatch(r"v?\d+(\.\d+){0,2}", text):
        text = ".".join([*(str(int(n)) for n in text.removeprefix("v").split(".")), "0", "0"][:3])
    if not _VERSION.fullmatch(text := text.removeprefix("v" if normalise else "")):
        raise ValueError(f"{values.shown(text)} is not a version such as 1.2.3")
    return {"version": text.partition("+")[0]}


def _order(value: _Map) -> tuple[Any, ...]:
    """Return a sort key. A pre-release comes before its release."""
    if not (parts := _VERSION.fullmatch(value["version"])):
        raise ValueError(f"{values.shown(value['version'])} is not a version such as 1.2.3")
    words = [(0, int(word), "") if word.isdigit() else (1, 0, word) for word in (parts[4] or "").split(".")]
    return int(parts[1]), int(parts[2]), int(parts[3]), not parts[4], words


def _compare(one: _Map, other: _Map) -> int:
    if one.keys() != other.keys():
        raise ValueError("a quantity cannot be compared with a version")
    a, b = (_order(each) if "version" in each else (each["thousandths"],) for each in (one, other))
    return (a > b) - (a < b)


def _parses(parse: Callable[..., object]) -> Callable[..., bool]:
    def test(*args: object) -> bool:
        try:
            return bool(parse(*args))
        except ValueError:
            return False

    return test


def _whole(quantity: _Map) -> int:
    if quantity["thousandths"] % 1000:
        raise ValueError("the quantity is not a whole number")
    return int(quantity["thousandths"] // 1000)


def _plus(quantity: _Map, other: _Map | int, sign: int = 1) -> _Map:
    more = 1000 * other if isinstance(other, int) else other["thousandths"]
    return {"thousandths": quantity["thousandths"] + sign * more}


def _functions() -> Iterator[tuple[str, cel.Type, list[cel.Type], Callable[..., object]]]:
    """Yield each function's name, result, parameters and body. The name of a method starts with a dot."""
    t = cel.Type
    tagged, items = t.Map(t.STRING, t.DYN), t.List(t.DYN)
    yield "quantity", tagged, [t.STRING], _quantity
    yield "isQuantity", t.BOOL, [t.STRING], _parses(_quantity)
    for parameters in ([t.STRING], [t.STRING, t.BOOL]):
        yield "semver", tagged, parameters, _version
        yield "isSemver", t.BOOL, parameters, _parses(_version)
    yield ".compareTo", t.INT, [tagged, tagged], _compare
    yield ".isGreaterThan", t.BOOL, [tagged, tagged], lambda a, b: _compare(a, b) > 0
    yield ".isLessThan", t.BOOL, [tagged, tagged], lambda a, b: _compare(a, b) < 0
    for place, part in enumerate(("major", "minor", "patch")):
        yield f".{part}", t.INT, [tagged], lambda version, place=place: _order(version)[place]
    yield ".asInteger", t.INT, [tagged], _whole
    yield ".isInteger", t.BOOL, [tagged], lambda q: q["thousandths"] % 1000 == 0
    yield ".asApproximateFloat", t.DOUBLE, [tagged], lambda q: q["thousandths"] / 1000
    for name in ("sign", ".sign"):
        yield name, t.INT, [tagged], lambda q: _compare(q, {"thousandths": 0})
    for other in (tagged, t.INT):
        yield ".add", tagged, [tagged, other], _plus
        yield ".sub", tagged, [tagged, other], lambda a, b: _plus(a, b, -1)
    yield "sets.contains", t.BOOL, [items, items], lambda a, b: set(a) >= set(b)
    yield "sets.equivalent", t.BOOL, [items, items], lambda a, b: set(a) == set(b)
    yield "sets.intersects", t.BOOL, [items, items], lambda a, b: not set(a).isdisjoint(b)
    yield ".isSorted", t.BOOL, [items], lambda a: a == sorted(a)
    yield from ((f".{body.__name__}", t.DYN, [items], body) for body in (sum, min, max))


@cache
def _environment() -> cel.Env:
    overloads: dict[str, list[cel.Overload]] = {}
    for number, (name, result, parameters, body) in enumerate(_functions()):
        overload = cel.Overload(f"huddle_{number}", result, parameters, is_member=name[0] == ".", impl=body)
        overloads.setdefault(name.lstrip("."), []).append(overload)
    return cel.NewEnv(
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )
