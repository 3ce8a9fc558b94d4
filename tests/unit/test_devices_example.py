"""examples/shared-gpu.yaml does what its comment says."""

import json
from pathlib import Path

import pytest

from huddle_operator.cli.main import execute

EXAMPLE = Path(__file__).parents[2] / "examples" / "shared-gpu.yaml"


def test_the_example_is_planned_onto_cards(capsys: pytest.CaptureFixture[str]) -> None:
    assert execute(["plan", "-f", str(EXAMPLE), "-o", "json"]) == 0
    gangs = {gang["name"]: gang for gang in json.loads(capsys.readouterr().out)["gangs"]}

    def allocations(name: str, key: str = "hami.io/vgpu-devices-allocated") -> list[str]:
        return sorted(pod["annotations"][key] for pod in gangs[name]["pods"])

    assert allocations("serve") == [f"GPU-2{card},NVIDIA,7000,50:;" for card in "aabb"]
    assert allocations("embed") == ["GPU-1a,NVIDIA,1000,10:;"]
    assert allocations("speech", "huawei.com/vnpu-ids-new") == ["0,die-1a,NPU,0,0,0,vir04_3c:"]
    assert "fits the node, but no single card (gpu-1)" in gangs["tune"]["message"]
