"""Editing YAML text without disturbing it."""

from typing import Any

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from huddle_operator.files.documents import parse_data
from huddle_operator.inject.manifest import Manifest
from huddle_operator.inject.profiles import builtin_profiles, resolve
from huddle_operator.inject.workload import Injection
from huddle_operator.inject.yaml_edit import edit_yaml

CASES = {
    "comments stay beside their values": (
        "# é😀\na:   1  # one\nb:\n- x # ex\n\n# end\n",
        "# é😀\na:   1  # one\nb:\n- x # ex\n- z\nc: 2\n\n# end\n",
    ),
    "scalars keep their spelling": (
        "mode: 0777\nflag: yes\nday: 2026-01-31\nq: 'x'\n",
        'mode: 0777\nflag: yes\nday: 2026-01-31\nq: \'x:y\'\na: "y"\nb: "1e3"\nc: "0o7"\n',
    ),
    "indented lists are imitated": ("a:\n    - 1\n", "a:\n    - 1\n    - 2\nb:\n  - 3\n"),
    "flow stays flow": ("a: {b: [1,], c: }  # c\n", 'a: {b: [1, 2,], c: 3, "d": ["e"]}  # c\n'),
    "empty values are filled": (
        "a: []  # none yet\nb:\nc: null\nd: {}\n",
        "a:  # none yet\n- 1\nb:\n  e: 2\nc: 3\nd:\n  f: 4\n",
    ),
    "a block scalar comes last": ("a: |+\n  text\n\n", "a: |+\n  text\n\nb: |\n  more\n"),
    "a block scalar is replaced": ("a: >+\n  text\n\nb: 1\n", "a: |\n  more\nb: 1\n"),
    "a deep comment is not swallowed": ("a: 1\n      # deep\n", 'a: 1\nb: "text\\n"\n      # deep\n'),
    "an alias that still fits stays": ("a: &x\n  k: 1\nb: *x\n", "a: &x\n  k: 1\n  m: 2\nb: *x\n"),
    "an alias that no longer fits is written out": (
        "a: &x\n  k: 1\nb: *x # c\nc:\n- *x\n",
        "a: &x\n  k: 1\n  m: 2\nb: # c\n  k: 1\nc:\n- k: 1\n  p: 3\n",
    ),
    "a merge is overridden": (
        "a: &x {k: [1]}\nb:\n  <<: *x\n",
        "a: &x {k: [1]}\nb:\n  <<: *x\n  k:\n  - 1\n  - 2\n",
    ),
    "a merge that would leak is written out": (
        "a: &x\n  k: 1\nb:\n  <<: *x\n",
        "a: &x\n  k: 1\n  m: 2\nb:\n  <<: {}\n  k: 1\n",
    ),
    "a merge written in place stays": (
        "a:\n  <<: &x\n    k: 1\nb:\n  <<: *x\n",
        "a:\n  <<: &x\n    k: 1\n  m: 2\nb:\n  <<: *x\n",
    ),
}


def edited(text: str, new: Any) -> str:
    return edit_yaml(text, "file", [parse_data(text, "file")], [new])


@pytest.mark.parametrize("case", CASES)
def test_the_edit_is_what_a_person_would_write(case: str) -> None:
    before, after = CASES[case]
    expected = parse_data(after, "file")
    assert edited(before, expected) == after


WORDS = st.sampled_from(
    ["", "a", "y", "on", "1", "0x1", "~", "- a", "a: b", "#", "é\n", " a\nb", "a\n\n", "\x85"]
)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(0, 9) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner, max_size=3),
    max_leaves=8,
)


def grown(value: Any, data: st.DataObject) -> Any:
    if isinstance(value, dict):
        more = data.draw(st.dictionaries(st.sampled_from("pq"), DATA, max_size=1))
        return {key: grown(item, data) for key, item in value.items()} | more
    if isinstance(value, list):
        return [grown(item, data) for item in value] + data.draw(st.lists(DATA, max_size=1))
    return data.draw(st.just(value) | DATA.filter(lambda other: other != value))


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    DATA,
    st.sampled_from([False, True, None]),
    st.sampled_from([None, '"', "|"]),
    st.integers(2, 5),
    st.data(),
)
def test_any_growth_of_any_layout_means_the_new_data(
    value: Any, flow: bool | None, style: str | None, indent: int, data: st.DataObject
) -> None:
    shared = {"first": value, "again": value, "last": [value]}  # collections become an anchor and aliases
    text = "---\n" + yaml.dump(shared, default_flow_style=flow, default_style=style, indent=indent, width=20)
    new = grown(parse_data(text, "file"), data)
    assert parse_data(edited(text, new), "file") == new


def test_a_file_of_many_documents_only_gains_lines() -> None:
    text = """\
---
# nothing here
---
{apiVersion: v1, kind: Service,   metadata: {name: train}}
...
---   # the job
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: train}
spec:
    pytorchReplicaSpecs:
        Master:
            template: &pod
                spec:
                    containers:
                      - name: main
                        resources: {limits: {nvidia.com/gpu: "8"}}
                        args:
                          - >
                            folded
                            text
        Worker:
            replicas: 3
            template: *pod"""
    injection = Injection(resolve(builtin_profiles()["tcpxo"]), gate=True)
    first = Manifest(text, "file")
    first.inject(injection)
    result = first.new_text()
    lines = iter(result.splitlines())
    assert all(line in lines for line in text.splitlines())
    assert result.count("name: tcpxo-daemon") == 1
    second = Manifest(result, "file")
    second.inject(injection)
    assert not second.changed
