"""Installs conda-forge packages: `python -P fetch.py PREFIX SPEC...`.

This is a process of its own because rattler can abort the interpreter as it shuts down.
"""

import asyncio
import os
import sys

import rattler


async def install(prefix: str, specs: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=True)


if __name__ == "__main__":
    try:
        asyncio.run(install(sys.argv[1], sys.argv[2:]))
    except Exception as error:  # rattler's errors share no other base
        print(error, flush=True)
        os._exit(1)
    os._exit(0)
