"""`python -m benchmarks`: runs the sections in turn and prints their Markdown."""

import argparse
import importlib
import os
import platform
import sys
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from benchmarks.options import Options, checkout
from huddle_operator.errors import InputError

SECTIONS = (
    "peers",
    "speed",
    "shapes",
    "growth",
    "itp",
    "replays",
    "holds",
    "preemption",
    "teams",
    "shares",
    "dra",
    "latency",
    "ui",
    "scale",
    "load",
)


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Measure Huddle.")
    add = parser.add_argument
    add("--data", metavar="FOLDER", type=Path, help="the input files: see docs/benchmarks.md")
    add("--gke-script", metavar="FILE", type=Path, help="the GKE topology scheduler, which is then run")
    add("--baseline", metavar="FOLDER", type=checkout, help="another checkout, to measure beside this one")
    add("--quick", action="store_true", help="small cases only, to see that the sections work")
    add("--histories", metavar="N", type=int, default=0, help="random histories of teams (default: 10,000)")
    add("--only", metavar="NAME", nargs="+", choices=SECTIONS, help=f"some of: {', '.join(SECTIONS)}")
    add("--write", metavar="FILE", type=Path, help="put the sections that ran in this page; the rest stay")
    args = parser.parse_args(argv)
    if args.histories < 0:
        parser.error("--histories: must not be negative")
    if args.data and not args.data.is_dir():
        parser.error(f"--data: {args.data} is not a folder")
    if args.gke_script and not args.gke_script.is_file():
        parser.error(f"--gke-script: {args.gke_script} is not a file")
    if args.write and (args.write.is_dir() or not args.write.parent.is_dir()):
        parser.error(f"--write: {args.write} is not a file in a folder that exists")
    options = Options(args.data, args.gke_script, args.quick, args.baseline, args.histories)
    for name in args.only or SECTIONS:
        began = time.monotonic()
        try:
            text = importlib.import_module(f"benchmarks.{name}").run(options).strip()
        except InputError as error:
            print(f"{name}: {error}", file=sys.stderr)
            return 2
        print(text, end="\n\n", flush=True)
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
        if args.write and not _was_skipped(text):
            write(args.write, name, f"{text}\n\n{_setting(name, options)}")
    return 0


def write(page: Path, name: str, text: str) -> None:
    """Replaces what is between the section's marks, or adds the section at the end."""
    begin, end = f"<!-- {name} -->\n", f"<!-- end of {name} -->\n"
    before, found, rest = (page.read_text() if page.exists() else "# Benchmarks\n").partition(begin)
    gap = "" if found else "\n"
    page.write_text(f"{before}{gap}{begin}{text}\n{end}{rest.partition(end)[2]}")


def _was_skipped(text: str) -> bool:
    return "skipped" in text.lower() and "|" not in text


def _setting(name: str, options: Options) -> str:
    return (
        f"*`--only {name}{' --quick' * options.quick}` on {_processor()}, {os.cpu_count()} cores; "
        f"Python {platform.python_version()}, OR-Tools {version('ortools')}.*"
    )


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
