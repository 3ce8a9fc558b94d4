"""Finds the pod templates in a manifest, by the table of workload kinds."""

from collections.abc import Iterator
from contextlib import contextmanager

from huddle_operator.errors import InputError
from huddle_operator.raw import Json
from huddle_operator.read.workloads.table import MOST_NESTED, Entry, RoleFields, Table, mappings, steps


def parts(
    obj: Json, table: Table, at: str = "spec", depth: int = 0
) -> Iterator[tuple[str, Json, Entry | None]]:
    """Yield the object and each workload inside it, with the path of its spec and its entry in the table."""
    if not obj.get("apiVersion") and any(obj.get("kind") == entry.kind for entry in table):
        raise InputError("it has no apiVersion")
    if depth > MOST_NESTED:
        raise InputError(f"{at}: workloads are nested more than {MOST_NESTED} deep")
    yield at, obj, table.of(obj)
    for _, found, child in table.children(obj):
        yield from parts(child, table, below(at, found.path), depth + 1)


def below(at: str, path: str) -> str:
    """Return the whole path of a field in a workload whose spec is at `at`."""
    return at + path.removeprefix("spec") if path.startswith("spec") else path


def templates(obj: Json, entry: Entry) -> Iterator[tuple[str, Json, RoleFields]]:
    """Yield the path of each pod template, and the mapping and the fields that `editing` needs for it."""
    for fields in entry.roles:
        for path, _, item in mappings(obj, fields.path):
            inner = fields.pod_spec or fields.template
            if fields.container or list(mappings(item, inner, path)):
                yield f"{path}.{inner}".strip("."), item, fields


@contextmanager
def editing(item: Json, fields: RoleFields) -> Iterator[Json]:
    """Give a role's pod template, and keep the changes that are made to its `metadata` and `spec`."""
    blank = {"spec": {"containers": [{"name": fields.container}]}}
    stated = fields.template_in(item)
    template = dict(blank) if stated is None else stated
    if fields.container and not (template.get("spec") or {}).get("containers"):
        template["spec"] = (template.get("spec") or {}) | blank["spec"]
    yield template
    if fields.pod_spec:
        item.update(template["metadata"])
        _put(item, fields.pod_spec, template["spec"])
    elif stated is None and template != blank:
        _put(item, fields.template, template)


def _put(item: Json, path: str, value: Json) -> None:
    *parents, last = steps(path)
    for step in parents:
        item = item.setdefault(step, {})
    item[last] = value
