"""`huddle slurm fill` against a real slurmctld and munged, on loopback with a private config.

There is no slurmd, so jobs stay pending.
"""

import getpass
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.unit.manual import ROOT, commands_of

pytestmark = pytest.mark.extra

USER = getpass.getuser()
NODES = 16
CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmctldPidFile={folder}/slurmctld.pid
MailProg=/bin/true
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName=n[1-{nodes}] NodeAddr={addresses} Port={node_port}
PartitionName=gpu_a Nodes=ALL Default=YES
PartitionName=debug Nodes=ALL
"""


def until(check: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 60
    while not check():
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)


@dataclass
class Slurm:
    env: dict[str, str]

    def attempt(self, *command: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=120)

    def run(self, *command: str) -> str:
        done = self.attempt(*command)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def reserve(self, name: str, nodes: str, partition: str) -> None:
        settings = f"ReservationName={name} Nodes={nodes} PartitionName={partition} Users={USER}"
        self.run("scontrol", "create", "res", "StartTime=now+1hour", "Duration=60", *settings.split())

    def submit(self, name: str, *flags: str) -> str:
        return self.run("sbatch", "--parsable", "-J", name, *flags, "--wrap", "true")

    def inside(self, reservation: str) -> list[str]:
        return sorted(self.run("squeue", "-h", "-r", "-R", reservation, "-o", "%j").splitlines())

    def fill(self, *flags: str) -> subprocess.CompletedProcess[str]:
        return self.attempt(sys.executable, "-m", "huddle_operator", "slurm", "fill", *flags)


@contextmanager
def daemon(env: dict[str, str], *command: str) -> Iterator[None]:
    with subprocess.Popen(command, env=env) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.fixture(scope="module")
def slurm() -> Iterator[Slurm]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # short enough for a socket's path
        closed = stack.enter_context(socket.socket())  # held, so that the nodes' port is nobody else's
        closed.bind(("127.0.0.1", 0))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        addresses, node_port = ",".join(["127.0.0.1"] * NODES), closed.getsockname()[1]
        (folder / "slurm.conf").write_text(
            CONFIG.format(
                port=port, user=USER, folder=folder, nodes=NODES, addresses=addresses, node_port=node_port
            )
        )
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        env = {**os.environ, "SLURM_CONF": str(folder / "slurm.conf"), "USER": USER}
        env["PATH"] += ":/usr/sbin"
        files = (f"--{name}-file={folder / name}" for name in ("key", "pid", "seed", "log"))
        stack.enter_context(
            daemon(env, "munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        )
        until((folder / "munge").exists, "munged")
        stack.enter_context(daemon(env, "slurmctld", "-D", "-i"))
        running = Slurm(env)
        until(lambda: "is UP" in running.attempt("scontrol", "ping").stdout, "slurmctld")
        yield running


def test_a_reservation_is_filled_in_class_order(slurm: Slurm) -> None:
    slurm.reserve("night", "n[1-12]", "gpu_a")
    last = slurm.submit("zpix", "-N2")
    array = slurm.submit("tilenight", "--array=1-9")
    flat = slurm.submit("flat, with|marks", "-N2")
    slurm.submit("flat-held", "--hold")
    slurm.submit("flat-elsewhere", "-p", "debug")
    slurm.submit("unclassed")
    after = slurm.submit("flat-after", f"--dependency=afterok:{last}")
    until(lambda: slurm.run("squeue", "-h", "-j", after, "-o", "%r") == "Dependency", "a scheduling pass")

    first, second = slurm.fill("-r", "night", "--dry-run").stdout.splitlines()
    command = "scontrol update ReservationName=night JobID="
    moved, *tasks = first.removeprefix(command).split(",")
    assert (moved, sorted(tasks), second) == (flat, [f"{array}_{i}" for i in range(1, 10)], command + last)
    assert slurm.inside("night") == []

    assert slurm.fill("-r", "night").returncode == 0
    assert slurm.inside("night") == ["flat, with|marks", *["tilenight"] * 9, "zpix"]

    late = slurm.submit("nightlyflat")  # 13 nodes' worth are in
    assert slurm.fill("-r", "night", "-n", "1", "--dry-run").stdout == ""
    assert slurm.fill("-r", "night", "-n", "2", "--dry-run").stdout == f"{command}{late}\n"


def test_the_manuals_example(slurm: Slurm, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    mark = "not run: it needs Slurm, so tests/extra/test_slurm.py runs it"
    (command,) = commands_of(ROOT / "docs" / "slurm.md", mark, tmp_path)
    slurm.reserve("manual", "n[13-14]", "gpu_a")  # the page's name is taken by another test
    sweep, train, evaluate = (slurm.submit(name) for name in ("sweep-1", "train-1", "eval-1"))
    printed = slurm.fill(*command.line.replace("night", "manual").split()[3:]).stdout
    slurm.run("scancel", sweep, train, evaluate)
    assert command.shows(printed.replace("manual", "night"))
    assert printed.endswith(f"JobID={evaluate},{train}\n")


def test_exit_codes(slurm: Slurm) -> None:
    missing = slurm.fill("-r", "absent")
    assert (missing.returncode, missing.stderr) == (1, "huddle slurm: reservation absent not found\n")
    slurm.reserve("odd", "n16", "debug")
    assert slurm.fill("-r", "odd").returncode == 3
