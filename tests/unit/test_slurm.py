"""`huddle slurm fill`, against scripts that stand in for Slurm's commands."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from huddle_operator import clock
from huddle_operator.cli.main import execute
from huddle_operator.errors import HuddleError
from huddle_operator.slurm.commands import SlurmError
from huddle_operator.slurm.config import load_config
from huddle_operator.slurm.fill import repeat
from huddle_operator.slurm.records import Job, jobs_in

SCONTROL = """#!/bin/sh
case "$*" in
  *--json) cat "$HERE/json" ;;
  show*) cat "$HERE/text" ;;
  *JobID=1,*) echo "Invalid job id specified" >&2; exit 1 ;;
  *) echo "$*" >> "$HERE/moves" ;;
esac
"""
SQUEUE = '#!/bin/sh\necho "$*$SQUEUE_STATES" >> "$HERE/asked"\ncat "$HERE/queue"\n'


@dataclass
class Slurm:
    folder: Path
    output: pytest.CaptureFixture[str]

    def reserve(self, *partitions: str, nodes: object = 4) -> None:
        found = [{"name": "res", "node_count": nodes, "partition": partition} for partition in partitions]
        (self.folder / "json").write_text(json.dumps({"reservations": found}))

    def queue(self, *lines: str) -> None:
        (self.folder / "queue").write_text("".join(f"{i}|{line}\n" for i, line in enumerate(lines, start=1)))

    def fill(self, *flags: str) -> tuple[int, str, str]:
        return execute(["slurm", "fill", "-r", "res", *flags]), *self.output.readouterr()

    def would_move(self, *flags: str) -> list[str]:
        code, out, _ = self.fill("--dry-run", *flags)
        assert code == 0
        assert not (self.folder / "moves").exists()
        return [line.removeprefix("scontrol update ReservationName=res JobID=") for line in out.splitlines()]


def waiting(name: str, nodes: int = 1, partition: str = "gpu", reason: str = "Priority") -> str:
    return f"{partition}|(null)|PD|{nodes}|{reason}|{name}"


@pytest.fixture
def slurm(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]) -> Slurm:
    for name, script in (("scontrol", SCONTROL), ("squeue", SQUEUE)):
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    for key, value in {"HERE": str(tmp_path), "USER": "ada", "SQUEUE_STATES": "R"}.items():
        monkeypatch.setenv(key, value)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr("huddle_operator.logs.configure_logging", lambda: None)
    return Slurm(tmp_path, capsys)


def test_only_jobs_that_could_run_there_are_moved(slurm: Slurm) -> None:
    slurm.reserve("gpu", nodes={"set": True, "number": 50})
    slurm.queue(
        *(waiting("zpix"), waiting("flat-2", partition="debug,gpu"), waiting("flat-1"), waiting("other")),
        *(
            waiting("flat", reason=reason)
            for reason in ("Dependency", "DependencyNeverSatisfied", "JobHeldUser")
        ),
        *(waiting("flat", partition="regular"), "gpu|(null)|R|1|None|flat", "gpu|elsewhere|PD|1|None|flat"),
    )
    assert slurm.would_move() == ["3,2,1"]
    assert (slurm.folder / "asked").read_text() == "--noheader --array -u ada -o %i|%P|%v|%t|%D|%r|%j\n"


def test_jobs_inside_use_up_the_budget(slurm: Slurm) -> None:
    slurm.reserve("gpu")
    slurm.queue("resv|res|R|3|None|x", "resv|res|PD|1|None|y", *(waiting(f"flat-{i}", 2) for i in range(3)))
    assert slurm.would_move() == []
    assert slurm.would_move("-n", "3") == ["3,4"]


def test_scontrols_text_serves_where_it_has_no_json(slurm: Slurm) -> None:
    (slurm.folder / "text").write_text(
        "ReservationName=res StartTime=2026-01-31T09:00:00\n   NodeCnt=2 PartitionName=regular_2\n"
        "   TRES=cpu=4\n   Comment=was NodeCnt=9\n"
    )
    slurm.queue(*(waiting(name, partition="regular_2") for name in ("arc", "psfnight", "linkcal")))
    assert slurm.would_move() == ["3,2"]


def test_a_failed_batch_is_reported_and_the_rest_go_on(
    slurm: Slurm, caplog: pytest.LogCaptureFixture
) -> None:
    slurm.reserve("gpu", nodes=12)
    slurm.queue(*(waiting(f"flat-{i:02}") for i in range(13)))
    assert slurm.would_move() == ["1,2,3,4,5,6,7,8,9,10", "11,12"]
    assert slurm.fill()[:2] == (0, "")
    assert "Invalid job id specified; going on" in caplog.text
    assert (slurm.folder / "moves").read_text() == "update ReservationName=res JobID=11,12\n"


@pytest.mark.parametrize(
    ("partitions", "code", "message"),
    [((), 1, "not found"), (("gpu", "gpu"), 2, "2 reservations"), (("debug",), 3, "none of gpu, regular")],
)
def test_exit_codes(slurm: Slurm, partitions: tuple[str, ...], code: int, message: str) -> None:
    slurm.reserve(*partitions)
    exit_code, out, err = slurm.fill()
    assert (exit_code, out) == (code, "")
    assert message in err


def test_squeue_is_tried_three_times(slurm: Slurm) -> None:
    slurm.reserve("gpu")
    assert slurm.fill()[0] == 1
    assert len((slurm.folder / "asked").read_text().splitlines()) == 3


def test_a_config_replaces_the_orders(slurm: Slurm) -> None:
    slurm.reserve("", nodes=1)
    slurm.queue(waiting("eval"), waiting("train", partition="big"), waiting("eval-2"))
    (config := slurm.folder / "config").write_text(
        "partitions: [{prefix: '', order: [train, eval], extraNodes: 1}]"
    )
    assert slurm.would_move("--config", str(config)) == ["2,1"]
    assert slurm.would_move("--config", str(config), "-n", "0") == ["2"]
    config.write_text("partitions: [{prefix: gpu, oder: [a]}]")
    code, _, err = slurm.fill("--config", str(config))
    assert code == 2
    assert "config: partitions.0.oder" in err


def test_the_example_is_the_built_in_config() -> None:
    assert load_config(str(Path(__file__).parents[2] / "examples/slurm/fill.yaml")) == load_config(None)


def test_nothing_is_moved_after_until(slurm: Slurm) -> None:
    slurm.reserve("gpu")
    slurm.queue(waiting("flat"))
    assert slurm.would_move("--until", "2020-01-01T00:00") == []


def test_checks_outlast_a_failure_and_end_at_the_deadline() -> None:
    slept: list[float] = []
    checked = []

    class Instant(clock.Clock):
        def now(self) -> float:
            return sum(slept)

        async def sleep(self, seconds: float) -> None:
            slept.append(seconds)

    def step() -> None:
        checked.append(sum(slept))
        raise SlurmError("down")

    with clock.using(Instant()):
        repeat(step, 300, 700)
    assert (checked, sum(slept)) == ([0, 300, 600], 700)


def test_names_and_reasons_may_hold_delimiters() -> None:
    reason = "ReqNodeNotAvail, UnavailableNodes:n[1,5-7]"
    assert jobs_in(f"7_2|a,b|(null)|PD|2-4|{reason}|x,y|z\nmore of the name\n") == [
        Job("7_2", "x,y|z", ("a", "b"), (), "PD", 2, reason)
    ]
    with pytest.raises(HuddleError, match="cannot read this line"):
        jobs_in("JOBID PARTITION")
