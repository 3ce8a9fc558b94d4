"""Properties of quantities, durations, timestamps and selectors."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from huddle_operator.api import values
from huddle_operator.errors import InputError
from huddle_placement.model.selectors import Requirement, Taint, Toleration, matches

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
UNITS = {
    "": 1,
    "k": 10**3,
    "M": 10**6,
    "G": 10**9,
    "Ki": 2**10,
    "Mi": 2**20,
    "Gi": 2**30,
    "Ei": 2**60,
    "e3": 1000,
}
words = st.sampled_from(["", "a", "b", "1"])
labels = st.dictionaries(words, words)


@seeded
@given(st.integers(0, 10**7), st.sampled_from(sorted(UNITS)))
def test_a_quantity_is_its_number_times_its_unit(number: int, unit: str) -> None:
    assert values.quantity(f"{number}{unit}") == min(number * UNITS[unit], values.LARGEST_AMOUNT)


@seeded
@given(st.integers(0, 10**9))
def test_fractions_are_exact_and_round_up(milli: int) -> None:
    for written in (f"{milli}m", f"{milli // 1000}.{milli % 1000:03}", milli / 1000):
        assert values.quantity(written, 1000) == milli
        assert values.quantity(written) == (milli + 999) // 1000


@pytest.mark.parametrize("written", ["", "1K", "1gi", "1 Gi", "1GB", "-1", "1e", "0x10", True, None, [1]])
def test_malformed_quantities_are_refused(written: object) -> None:
    with pytest.raises(InputError):
        values.quantity(written)


@seeded
@given(
    st.lists(
        st.tuples(st.integers(0, 9999), st.sampled_from(["ms", "s", "m", "h", "d"])), min_size=1, max_size=5
    )
)
def test_a_duration_is_the_sum_of_its_parts(parts: list[tuple[int, str]]) -> None:
    millis = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
    text = "".join(f"{number}{unit}" for number, unit in parts)
    assert values.duration(text) == sum(number * millis[unit] for number, unit in parts) / 1000


@seeded
@given(st.text("0123456789.+-eEmshdKi \n\u0663", max_size=8) | st.text(max_size=8))
def test_any_text_is_a_bounded_value_or_an_input_error(text: str) -> None:
    for parse in (values.quantity, values.duration, values.count):
        with suppress(InputError):
            assert 0 <= parse(text) <= values.LARGEST_AMOUNT


@seeded
@given(st.integers(0, 2**35))
def test_a_time_reads_back(seconds: int) -> None:
    assert values.timestamp(values.rfc3339(seconds)) == seconds


@seeded
@given(words, st.lists(words, min_size=1).map(tuple), labels)
def test_set_operators_and_their_opposites(key: str, listed: tuple[str, ...], found: dict[str, str]) -> None:
    def holds(*operators: str) -> bool:
        return matches(tuple(Requirement(key, operator, listed) for operator in operators), found)

    assert holds("In") == (key in found and found[key] in listed) != holds("NotIn")
    assert holds("Exists") == (key in found) != holds("DoesNotExist")
    assert holds("Exists", "NotIn") == (holds("Exists") and holds("NotIn"))
    assert holds()


@seeded
@given(st.integers(-5, 5), st.integers(-5, 5))
def test_comparisons_are_strict_and_need_a_number(value: int, bound: int) -> None:
    above, below = (Requirement("k", operator, (str(bound),)) for operator in ("Gt", "Lt"))
    assert (above.admits(str(value)), below.admits(str(value))) == (value > bound, value < bound)
    assert not any(rule.admits(other) for rule in (above, below) for other in (None, "", "x", "1.5"))


@seeded
@given(st.builds(Taint, st.sampled_from(["a", "b"]), words, st.sampled_from(["NoSchedule", "NoExecute"])))
def test_a_toleration_matches_in_every_part_that_it_gives(taint: Taint) -> None:
    assert Toleration().tolerates(taint)
    assert Toleration(taint.key).tolerates(taint)
    assert Toleration(taint.key, taint.value, taint.effect).tolerates(taint)
    for other in (Toleration("z"), Toleration(taint.key, "z"), Toleration(effect="PreferNoSchedule")):
        assert not other.tolerates(taint)
