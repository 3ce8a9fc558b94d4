"""CustomResourceDefinitions, generated from the models: `python -m huddle_operator.api.crds FOLDER`."""

import importlib
import pkgutil
import sys
from pathlib import Path
from typing import Any

import yaml

from huddle_operator import api
from huddle_operator.api import names
from huddle_operator.api.base import Column, CustomResource
from huddle_operator.raw import Json

_HEADER = "# Generated from the models by `make generate`. Do not edit.\n"


def custom_resources() -> list[type[CustomResource]]:
    for module in pkgutil.iter_modules(api.__path__):
        importlib.import_module(f"{api.__name__}.{module.name}")
    return sorted(CustomResource.__subclasses__(), key=lambda model: model.__name__)


def schema_of(model: type[CustomResource]) -> Json:
    schema = model.model_json_schema(by_alias=True)
    structural = _structural(schema, schema.pop("$defs", {}))
    structural["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    return structural


def _structural(schema: Json, definitions: Json) -> Json:
    """Reduce a JSON Schema to what the API server accepts: no references, null types or open objects."""
    schema = dict(schema)
    if options := schema.pop("anyOf", None):
        (only,) = (option for option in options if option.get("type") != "null")
        schema = only | schema
    if reference := schema.pop("$ref", None):
        schema = definitions[reference.rpartition("/")[2]] | schema
    schema.pop("title", None)
    if not isinstance(schema.get("default"), str | int | float) or schema["default"] == "":
        schema.pop("default", None)
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "exclusiveMinimum" in schema:
        schema |= {"minimum": schema["exclusiveMinimum"], "exclusiveMinimum": True}
    if isinstance(schema.get("additionalProperties"), bool) and schema.pop("additionalProperties"):
        schema["x-kubernetes-preserve-unknown-fields"] = True
    for key in ("items", "additionalProperties"):
        if key in schema:
            schema[key] = _structural(schema[key], definitions)
    if "properties" in schema:
        schema["properties"] = {
            name: _structural(field, definitions) for name, field in schema["properties"].items()
        }
    return schema


def definition(model: type[CustomResource]) -> Json:
    columns = (*model.columns, Column("Age", ".metadata.creationTimestamp", "date"))
    schema = schema_of(model)
    for field in model.added_defaults:
        del schema["properties"]["spec"]["properties"][field]["default"]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{model.plural}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Namespaced" if model.namespaced else "Cluster",
            "names": {
                "kind": model.__name__,
                "plural": model.plural,
                "singular": model.__name__.lower(),
                "categories": ["huddle"],
            },
            "versions": [
                {
                    "name": names.VERSION,
                    "served": True,
                    "storage": True,
                    **({"subresources": {"status": {}}} if model.user_written else {}),
                    "additionalPrinterColumns": [
                        {"name": c.name, "type": c.type, "jsonPath": c.path, "priority": int(c.wide)}
                        for c in columns
                    ],
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def files() -> dict[str, str]:
    """Return the content of `manifests/crds`, by file name."""
    documents: dict[str, Any] = {f"{model.plural}.yaml": definition(model) for model in custom_resources()}
    documents["kustomization.yaml"] = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": sorted(documents),
    }
    return {name: _HEADER + yaml.safe_dump(body, sort_keys=False) for name, body in documents.items()}


if __name__ == "__main__":
    for file_name, text in files().items():
        Path(sys.argv[1], file_name).write_text(text)
