"""Latency matrices."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from huddle_operator.errors import InputError
from huddle_operator.files.matrices import parse_index, parse_matrix, read_matrix

seeded = settings(derandomize=True, deadline=None, database=None)
squares = st.integers(1, 5).flatmap(
    lambda n: st.lists(st.lists(st.integers(0, 10**6), min_size=n, max_size=n), min_size=n, max_size=n)
)


@seeded
@given(squares, st.sampled_from([(",", "."), ("\t", "."), ("\t", ","), (";", ","), (";", "."), (" ", ".")]))
def test_any_matrix_reads_back(micros: list[list[int]], style: tuple[str, str]) -> None:
    delimiter, mark = style
    names = [f"n{i}" for i in range(len(micros))]
    rows = [delimiter.join(f"{cell / 1000:.4f}".replace(".", mark) for cell in row) for row in micros]
    expected = [
        [cell if cell or i == j else -1 for j, cell in enumerate(row)] for i, row in enumerate(micros)
    ]
    bare = parse_matrix("\n".join(rows), "f", names)
    assert bare.micros.tolist() == expected
    if delimiter != " ":
        body = [name + delimiter + row for name, row in zip(names, rows, strict=True)]
        assert parse_matrix("\r\n".join([delimiter.join(["", *names]), *reversed(body)]), "f") == bare


@seeded
@given(st.text('ab01.,;-"# \t\n', max_size=30), st.sampled_from([None, ("a", "b")]))
def test_any_text_is_a_square_matrix_or_an_input_error(text: str, names: tuple[str, ...] | None) -> None:
    with suppress(InputError):
        matrix = parse_matrix(text, "f", names)
        assert matrix.micros.shape == (len(matrix.names),) * 2
        assert matrix.micros.min() >= -1


def test_unknown_times_and_asymmetry_are_kept() -> None:
    matrix = parse_matrix("Round trips\n\nfrom,A,B,C\na,0.3,,0\nb,12 ms,0,n/a\nc,0.0001,7,0\n", "f")
    assert matrix.names == ("a", "b", "c")
    assert matrix.micros.tolist() == [[300, -1, -1], [12_000, 0, -1], [1, 7000, 0]]


def test_a_bare_matrix_takes_its_names_from_the_index(tmp_path: Path) -> None:
    (grid := tmp_path / "grid").write_text("# ms\n0.0e+00  2.5e+01\t\n\n30 0\n", "utf-16")
    (index := tmp_path / "index").write_text('{"far": 1, "near": 0}', "utf-8-sig")
    matrix = read_matrix(str(grid), str(index))
    assert (matrix.names, matrix.micros.tolist()) == (("near", "far"), [[0, 25_000], [30_000, 0]])


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        ("0 1 2\n1 0\n2 1 0", "abc", "f:2: ragged: 2 values where others have 3"),
        ("0 1 2\n1 0 3", "ab", "f:2: not square: 2 rows of 3 values"),
        ("0 1\n\n-1 0", "ab", "f:3: column 1: '-1' is negative"),
        ("0 1\n1 0", "abc", "2 rows, but its index has 3 names"),
        ("0 1\n1 0", None, "has no names"),
        (",a,b\na,0,1\nb,1,0", "ab", "takes no index"),
        (",a,b\na,0,1\nb,1", None, "f:3: ragged"),
        (",a,b\na,0,1", None, "f:1: not square: the column 'b' has no row"),
        (",a,b\na,0,1\nc,1,0", None, "f:3: not square: the row 'c' has no column"),
        (",a,b\na,0,-2\nb,1,0", None, r"f:2: column 3 \(b\): '-2' is negative"),
        (";a;b\na;0;1,250\nb;1;0", None, "f:2: .* may be 1.25 or 1250"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_line(text: str, names: str | None, message: str) -> None:
    with pytest.raises(InputError, match=message):
        parse_matrix(text, "f", names)


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"a": 1, "b": 2}', "from 0 to 1"), ('{"a": 0, "b": 0}', "both have row 0"), ('["a", "a"]', "twice")],
)
def test_a_bad_index_is_refused(text: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        parse_index(text, "f")
