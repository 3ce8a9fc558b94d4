"""manifests/crds is generated from the models, and the RBAC rules keep up with it."""

from pathlib import Path

import yaml

from huddle_operator.api import crds, names

MANIFESTS = Path(__file__).parents[2] / "manifests"


def test_the_definitions_match_the_models() -> None:
    committed = {path.name: path.read_text() for path in (MANIFESTS / "crds").iterdir()}
    assert committed == crds.files(), "run `make generate`"


def test_the_operator_may_watch_each_kind_and_report_on_it() -> None:
    granted = {
        (resource, verb)
        for role in yaml.safe_load_all((MANIFESTS / "rbac.yaml").read_text())
        for rule in role.get("rules", ())
        if names.GROUP in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    for model in crds.custom_resources():
        report = (f"{model.plural}/status", "patch") if model.user_written else (model.plural, "update")
        assert {(model.plural, "list"), (model.plural, "watch"), report} <= granted
