"""The alert rules, judged by promtool and held against the metrics and the manual."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.control import metrics
from huddle_operator.control.cluster_metrics import Series
from huddle_operator.raw import dig
from huddle_operator.report.figures import sample_of

ROOT = Path(__file__).parents[2]
RULES = ROOT / "manifests/monitoring/alerts.yaml"
CASES = Path(__file__).with_name("alerts_test.yaml")


@pytest.mark.extra
def test_promtool_accepts_the_rules_and_they_fire_when_they_should():
    promtool = shutil.which("promtool")
    assert promtool, "promtool is not on the PATH; Debian has it in the package prometheus"
    for command in (("check", "rules", RULES), ("test", "rules", CASES)):
        result = subprocess.run((promtool, *command), capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_reads_real_metrics_and_is_tested_and_documented():
    text = metrics.exposition() + Series().render(sample_of(ClusterCache(), 0), {})
    served = set(re.findall(r"^# TYPE (huddle_\w+)", text.decode(), re.MULTILINE))
    manual = (ROOT / "docs/monitoring.md").read_text()
    for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]:
        read = {re.sub("_(sum|count)$", "", name) for name in re.findall(r"huddle_\w+", rule["expr"])}
        assert read and read <= served
        assert rule["alert"] in CASES.read_text()
        assert f"`{rule['alert']}`" in manual
    assert not [name for name in served if not name.endswith("_created") and f"`{name}`" not in manual]


def test_the_pod_monitor_selects_the_operator_and_the_port_that_serves_metrics():
    monitor = yaml.safe_load((ROOT / "manifests/monitoring/podmonitor.yaml").read_text())
    files = (file for file in ROOT.glob("manifests/**/*.yaml") if file.parent.name != "crds")
    documents = (doc for file in files for doc in yaml.safe_load_all(file.read_text()))
    wanted = monitor["spec"]["selector"]["matchLabels"].items()
    (selected,) = (
        doc
        for doc in documents
        if wanted <= (dig(doc, "spec", "template", "metadata", "labels") or {}).items()
    )
    assert selected["metadata"]["namespace"] == monitor["metadata"]["namespace"]
    (container,), (endpoint,) = (
        selected["spec"]["template"]["spec"]["containers"],
        monitor["spec"]["podMetricsEndpoints"],
    )
    (port,) = (each["containerPort"] for each in container["ports"] if each["name"] == endpoint["port"])
    assert container["args"][0] == "run" and f"--listen=0.0.0.0:{port}" in container["args"]
