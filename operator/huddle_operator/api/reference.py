"""The reference page for the custom resources, from the models: `python -m huddle_operator.api.reference`."""

from collections.abc import Iterator

from huddle_operator.api import names
from huddle_operator.api.crds import custom_resources, schema_of
from huddle_operator.raw import Json


def page() -> str:
    lines = [
        "# Resource reference",
        "",
        "<!-- Generated from the models by `make generate`. Do not edit. -->",
        "",
        f"All kinds are in `{names.API_VERSION}`. `kubectl explain` shows the same text.",
        "The [glossary](glossary.md) defines the terms.",
    ]
    for model in custom_resources():
        schema = schema_of(model)
        scope = "Namespaced" if model.namespaced else "Cluster-scoped"
        lines += ["", f"## {model.__name__}", "", f"{' '.join(schema['description'].split())} {scope}.", ""]
        lines += ["| field | type | default | meaning |", "|---|---|---|---|"]
        for part in ("spec", "status"):
            lines += _rows(part, schema["properties"][part])
    return "\n".join(lines) + "\n"


def _rows(path: str, schema: Json) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        default = "required" if name in schema.get("required", ()) else ""
        if "default" in field:
            default = f"`{str(field['default']).lower() if isinstance(field['default'], bool) else field['default']}`"
        meaning = " ".join(field.get("description", "").split()).replace("|", "\\|")
        yield f"| `{path}.{name}` | {_type(field)} | {default} | {meaning} |"
        if _type(field) != "label selector" and name != "conditions":
            yield from _rows(f"{path}.{name}{'[]' if 'items' in field else ''}", field.get("items", field))


def _type(schema: Json) -> str:
    if "matchLabels" in schema.get("properties", ()):
        return "label selector"
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    return "map" if "additionalProperties" in schema else str(schema.get("type", "any"))


if __name__ == "__main__":
    print(page(), end="")
