"""Cleans up after a parent that could not: `python -I janitor.py FOLDER`.

It leads the process group of everything the sandbox starts. Its standard input is a pipe from the parent,
which the kernel closes however the parent ends.
"""

import os
import shutil
import signal
import sys


def main(folder: str) -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    group = os.getpid()
    sys.stdin.buffer.read()
    if os.fork():  # a leader cannot leave its group, so a child does the work
        os.wait()
        return
    os.setsid()
    os.killpg(group, signal.SIGKILL)
    for _ in range(3):  # a dying process may still add a file
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
