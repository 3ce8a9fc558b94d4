"""Text, YAML, JSON and manifests."""

import codecs
import io
import json
import os
import tracemalloc
from pathlib import Path
from typing import Any

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from huddle_operator.errors import InputError
from huddle_operator.files.documents import parse_data
from huddle_operator.files.limits import MAX_DEPTH
from huddle_operator.files.manifests import parse_objects, read_objects
from huddle_operator.files.text import MAX_BYTES, expand, read_text

POD = "kind: Pod\nmetadata:\n  name: café\n"
NODE = '{"kind": "Node", "metadata": {}}'


def objects_in(text: str, source: str) -> list[dict]:
    return [obj for _, obj in parse_objects(text, source)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_give_the_same_text(tmp_path: Path, encoding: str, end: str) -> None:
    (file := tmp_path / "pod").write_bytes(POD.replace("\n", end).encode(encoding))
    assert read_text(str(file)) == POD


def test_standard_input_is_decoded_and_limited(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(POD.encode("utf-16"))))
    assert read_objects(["-"]) == [("standard input:1", {"kind": "Pod", "metadata": {"name": "café"}})]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"x" * (2**20 + 1))))
    with pytest.raises(InputError, match="standard input: larger than the limit of 1 MiB"):
        read_text("-", limit=2**20)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (POD.encode("cp1252"), "pod:3: not valid UTF-8"),
        (b"\x1f\x8b\x08", "compressed"),
        (b"a: 1\nb: \0", ":2: a NUL"),
    ],
)
def test_what_is_not_text_is_refused(tmp_path: Path, data: bytes, message: str) -> None:
    (file := tmp_path / "pod").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_text(str(file))


def test_a_huge_file_is_refused_unread(tmp_path: Path) -> None:
    (file := tmp_path / "dump").touch()
    os.truncate(file, MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 2,048 MiB"):
        read_text(str(file))


def test_a_folder_gives_its_manifests_in_order(tmp_path: Path) -> None:
    for name in ("b.yml", "a.json", "c.yaml", "notes.txt"):
        (tmp_path / name).touch()
    (tmp_path / "inner.yaml").mkdir()
    assert [Path(source).name for source in expand([str(tmp_path), "-"])] == [
        "a.json",
        "b.yml",
        "c.yaml",
        "-",
    ]
    with pytest.raises(InputError, match="the folder has no"):
        expand([str(tmp_path / "inner.yaml")])
    with pytest.raises(InputError, match="absent: No such file"):
        read_objects([str(tmp_path / "absent")])


def test_joined_files_keep_their_lines(tmp_path: Path) -> None:
    part = codecs.BOM_UTF8 + f"---\n# nothing\n---\n{POD}".encode()
    (file := tmp_path / "all").write_bytes(part * 2)
    assert [where for where, _ in read_objects([str(file)])] == [f"{file}:4", f"{file}:10"]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *(("yes", True), ("n", False), ("Off", False), ("~", None), ("'no'", "no"), ("!!str 5", "5")),
        *(("0644", 420), ("0x1F", 31), ("1_000", 1000), ("1e3", 1000), ("08", 8), ("0.5", 0.5), ("4.0", 4)),
        *((text, text) for text in ("2026-01-31T09:00:00Z", "12:30", "500m", "1.2.3", "=", "1e999")),
    ],
)
def test_scalars_are_typed_as_by_kubectl(written: str, value: object) -> None:
    found = parse_data(f"a: {written}", "f")["a"]
    assert (found, type(found)) == (value, type(value))


def test_aliases_are_copies_and_merges_yield_to_written_keys() -> None:
    data = parse_data("a: &a {x: 1, l: [1]}\nb: &b {x: 2, z: 2}\nc: {z: 3, <<: [*a, *b]}\n80: *a", "f")
    assert data["c"] == {"x": 1, "l": [1], "z": 3}
    data["80"]["l"].append(2)
    assert data["a"]["l"] == data["c"]["l"] == [1]


def test_a_key_may_be_repeated_with_the_same_value() -> None:
    assert parse_data("a: Never\nb: 1\na: Never", "f") == {"a": "Never", "b": 1}


@pytest.mark.parametrize(
    "text",
    [
        f"{NODE}\n{NODE}{NODE}",
        f"{NODE}\n---\n{NODE}\n---\n{NODE}",
        f"[{NODE}, {NODE}, {NODE}]",
        f'{{"kind": "List", "items": [{NODE}, {{"kind": "List", "items": [{NODE}, {NODE}]}}]}}',
        "kind: NodeList\nitems: [{metadata: {}}, {metadata: {}}, {metadata: {}}]\n---\nkind: List\nitems:",
        "[{kind: Node, metadata: {}}, {kind: Node, metadata: {}}, {kind: Node, metadata: {}},]",
    ],
)
def test_every_kind_of_list_is_flattened(text: str) -> None:
    assert objects_in(text, "f") == [json.loads(NODE)] * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na:\n  - 3", "f:3: the key 'a' appears twice"),
        (POD + POD.replace("café", "bar"), "f:5: the key 'metadata' appears twice; is a --- missing"),
        ('{"a": ":",\n"b": {"a": 1},\n"\\u0061": 2}', "f:3: the key 'a' appears twice"),
        (f'{NODE}\n{{"kind":\n', "f:3: not valid JSON"),
        ('// saved\n{"kind": "Pod"}', "f:1: not valid JSON"),
        ("a:\n\tb: 1", "f:2: not valid YAML: indented with a tab"),
        ("a: 1\nb: \x01", "f:2: not valid YAML: control characters"),
        ("a: {{ size }}", "f:1: .* template"),
        ("a: &a [*a]", "f:1: the alias"),
        ("a: .nan", "f:1: .nan is not a finite number"),
        ("\nmetadata: {}", "f:2: not a Kubernetes object: it has no kind"),
        (f'[{NODE}, {{"kind": "Pod", "metadata": []}}]', "f:1: item 2: the Pod has metadata that is not"),
        ("NAME STATUS", "f:1: expected a Kubernetes object"),
    ],
)
def test_a_fault_names_its_line_and_cause(text: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        objects_in(text, "f")


@pytest.mark.parametrize("start", ["", "--- "], ids=["json", "yaml"])
def test_nesting_is_limited(start: str) -> None:
    assert str(parse_data(start + "[" * MAX_DEPTH + "]" * MAX_DEPTH, "f")).count("[") == MAX_DEPTH
    for depth in (MAX_DEPTH + 1, 500, 100_000):
        with pytest.raises(InputError, match="f:1: nested deeper"):
            parse_data(start + "[" * depth + "]" * depth, "f")


@pytest.mark.parametrize(("copies", "message"), [(9, "aliases expand past"), (1, "nested deeper")])
def test_aliases_are_limited_before_they_take_memory(copies: int, message: str) -> None:
    text = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * copies}]\n" for i in range(200))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            parse_data(text, "f")
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


_WORDS = st.text('a:"\\{}[], é\n', max_size=6)
_DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | _WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_WORDS, inner, max_size=3),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, database=None)
@given(_DATA)
def test_any_data_survives_either_syntax(data: Any) -> None:
    obj = {"kind": "A", "metadata": {}, "spec": data}
    assert objects_in(yaml.safe_dump(obj), "f") == objects_in(json.dumps(obj), "f") == [obj]
    assert objects_in(json.dumps(obj, indent=1) * 2, "f") == [obj, obj]
