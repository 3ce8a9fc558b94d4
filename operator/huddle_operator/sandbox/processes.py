"""Child processes that never outlive their parent, with a temporary folder that does not either."""

import asyncio
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from huddle_operator.errors import HuddleError

LOOPBACK = "127.0.0.1"
#: The kernel never gives these ports to outgoing connections, so a restarted server finds its port free.
_PORTS = range(12_000, 32_000)
_POLL_SECONDS = 0.05
_handed_out: set[int] = set()


def free_port() -> int:
    for port in random.SystemRandom().sample(_PORTS, 200):
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
        if port not in _handed_out:
            _handed_out.add(port)
            return port
    raise HuddleError(f"no free port on {LOOPBACK}")


@dataclass
class ProcessGroup:
    folder: Path
    leader: int
    processes: list["Process"] = field(default_factory=list)


class Process:
    def __init__(
        self, group: ProcessGroup, name: str, command: Sequence[str | Path], env: Mapping[str, str]
    ) -> None:
        """Start the command, with its output in a log in the group's folder."""
        self.name = name
        self.log = group.folder / f"{len(group.processes)}-{name}.log"
        with self.log.open("wb") as output:
            try:
                self._child = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=env,
                    process_group=group.leader,
                )
            except OSError as error:
                raise HuddleError(f"cannot start {name}: {error}") from None
        group.processes.append(self)

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def returncode(self) -> int | None:
        return self._child.poll()

    def logs(self, last: int | None = None) -> str:
        """Return the output so far, or only its `last` lines."""
        text = self.log.read_text(errors="replace")
        return text if last is None else "\n".join(text.splitlines()[-last:])

    def failure(self, what: str) -> HuddleError:
        return HuddleError(f"{self.name} {what}. Its last output:\n{self.logs(20)}")

    def freeze(self) -> None:
        self._child.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    async def exited(self) -> int:
        while (code := self.returncode) is None:
            await asyncio.sleep(_POLL_SECONDS)
        return code

    async def stop(self, grace: float = 30) -> int:
        """Send SIGTERM, and SIGKILL after `grace` seconds. Return the exit status."""
        self._child.terminate()
        self.thaw()
        try:
            await asyncio.wait_for(self.exited(), grace)
        except TimeoutError:
            self.kill()
        return await self.exited()

    async def until(
        self, ready: Callable[[], Awaitable[object]], timeout: float = 120, failing: str = "was not ready"
    ) -> None:
        """Wait until `ready()` is true. Raise HuddleError if the process ends or the time runs out first."""
        try:
            async with asyncio.timeout(timeout):
                while not await ready():
                    if self.returncode is not None:
                        raise self.failure(f"exited with status {self.returncode}")
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            raise self.failure(f"{failing} within {timeout:g} s") from None


@contextmanager
def process_group() -> Iterator[ProcessGroup]:
    folder = Path(tempfile.mkdtemp(prefix="huddle-sandbox-"))
    command = (sys.executable, "-I", Path(__file__).with_name("janitor.py"), folder)
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0
    ) as janitor:
        group = ProcessGroup(folder, janitor.pid)
        try:
            yield group
        finally:
            for process in reversed(group.processes):
                process.kill()
            shutil.rmtree(folder, ignore_errors=True)
