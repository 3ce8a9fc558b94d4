"""The alert rules, judged by promtool and held against the metrics and the manual."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from huddle_operator.control import metrics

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
    served = set(re.findall(r"^# TYPE (huddle_\w+)", metrics.exposition().decode(), re.MULTILINE))
    manual = (ROOT / "docs/operations.md").read_text()
    for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]:
        read = {re.sub("_(sum|count)$", "", name) for name in re.findall(r"huddle_\w+", rule["expr"])}
        assert read and read <= served
        assert rule["alert"] in CASES.read_text()
        assert f"`{rule['alert']}`" in manual
    assert not [name for name in served if not name.endswith("_created") and f"`{name}`" not in manual]
