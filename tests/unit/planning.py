"""`huddle plan` on objects, in this process."""

import contextlib
import io
import json
import tempfile

from huddle_operator.cli.main import execute
from huddle_operator.files.runs import RunRecord, read_record
from huddle_operator.sandbox.nodes import node, position
from huddle_operator.sandbox.workloads import pod

NOW = "2026-01-01T12:00:00Z"


def run_plan(*objects, args=()):
    """The exit code, the output and the errors."""
    out, err = io.StringIO(), io.StringIO()
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump({"kind": "List", "items": list(objects)}, file)
        file.flush()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            code = execute(["plan", "-f", file.name, "-o", "json", "--now", NOW, *args])
    return code, json.loads(out.getvalue() or "null"), err.getvalue()


def plan(*objects, args=()):
    """Gangs by name."""
    code, result, errors = run_plan(*objects, args=args)
    assert code == 0, errors
    return {gang["name"]: gang for gang in result["gangs"]}


def tree(*blocks, **options):
    """`tree([2, 1], [3])`: a block with racks of 2 nodes and 1, and a block with a rack of 3."""
    names = [
        f"b{b}-r{r}-n{n}"
        for b, racks in enumerate(blocks, 1)
        for r, size in enumerate(racks, 1)
        for n in range(1, size + 1)
    ]
    return [node(name, position(name), **options) for name in names]


def running(name, on, **options):
    return pod(name, nodeName=on, **options) | {"status": {"phase": "Running"}}


def with_meta(obj, **metadata):
    return {**obj, "metadata": obj["metadata"] | metadata}


def where(gang):
    assert gang["state"] == "Placed", gang["message"]
    return [each["node"] for each in gang["pods"]]


def read_runs(source):
    """The runs of a file, in its order."""
    return [line for _, line in read_record(source) if isinstance(line, RunRecord)]
