"""Programs from conda-forge, downloaded once into the user's cache."""

import asyncio
import fcntl
import os
import re
import shutil
import sys
from pathlib import Path
from typing import IO

import platformdirs

from huddle_operator.errors import HuddleError, InputError
from huddle_operator.shipped import OLDEST_KUBERNETES, TESTED_KUBERNETES

VERSION_VARIABLE = "HUDDLE_KUBERNETES_VERSION"


def _chosen(version: str | None) -> tuple[str, tuple[int, int]]:
    """Return the version to use, as text and as its first two numbers."""
    version = (version or os.environ.get(VERSION_VARIABLE) or TESTED_KUBERNETES).removeprefix("v")
    parts = re.fullmatch(r"(\d+)\.(\d+)(\.\d+)?", version)
    if not parts or (int(parts[1]), int(parts[2])) < OLDEST_KUBERNETES:
        raise InputError(f"Kubernetes version {version!r}: expected 1.30 or later, as in {TESTED_KUBERNETES}")
    return version, (int(parts[1]), int(parts[2]))


def has_dra(version: str | None = None) -> bool:
    return _chosen(version)[1] >= (1, 34)


async def kubernetes(version: str | None = None) -> Path:
    """Return the folder that holds etcd, kubectl and the control plane of that version."""
    version, _ = _chosen(version)
    specs = (f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd>=3.4.10")
    return await programs(f"kubernetes-{version}", *specs)


async def programs(name: str, *specs: str) -> Path:
    """Return the `bin` folder of the cache entry `name`. The first call installs `specs` there."""
    prefix = platformdirs.user_cache_path("huddle") / name
    complete = prefix / ".complete"
    if not complete.exists():
        try:
            prefix.parent.mkdir(parents=True, exist_ok=True)
            with (prefix.parent / f"{name}.lock").open("w") as lock:
                await _acquire(lock)
                if not complete.exists():
                    await _download(prefix, specs, lock)
                    complete.touch()
        except OSError as error:
            raise HuddleError(f"cannot use the cache {prefix.parent}: {error}") from None
    return prefix / "bin"


async def _acquire(lock: IO[str]) -> None:
    """Take the lock by polling, because a thread that was blocked on it could not be interrupted."""
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            await asyncio.sleep(0.2)


async def _download(prefix: Path, specs: tuple[str, ...], lock: IO[str]) -> None:
    shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted download left
    print(f"Downloading {prefix.name} from conda-forge into {prefix.parent}", file=sys.stderr)
    script = Path(__file__).with_name("fetch.py")
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", str(script), str(prefix), *specs),
        stdout=asyncio.subprocess.PIPE,
        pass_fds=[lock.fileno()],  # so that the lock outlasts a parent that is killed
    )
    try:
        cause, _ = await child.communicate()
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    if child.returncode:
        detail = cause.decode(errors="replace").strip() or f"exit status {child.returncode}"
        raise HuddleError(f"cannot install {', '.join(specs)} from conda-forge: {detail}")
