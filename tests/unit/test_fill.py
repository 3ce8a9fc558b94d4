"""The fill policy that Reservations and Slurm share."""

import pytest

from huddle_placement.model.fill import Candidate, FillPolicy, Promotion, class_order, draw


def drawn(policy: FillPolicy, vacant: int, overshoot: bool = True, **sizes: int) -> list[str]:
    waiting = [Candidate(name, name, nodes) for name, nodes in sizes.items()]
    return [job.name for job in draw(policy, waiting, vacant, overshoot=overshoot)]


def test_class_comes_before_name_and_no_class_is_left_out() -> None:
    assert drawn(FillPolicy(("z", "a")), 9, a2=1, a1=1, other=1, z1=1) == ["z1", "a1", "a2"]
    assert drawn(FillPolicy(), 9, b=1, a=1) == ["a", "b"]


def test_a_job_of_two_classes_is_drawn_once() -> None:
    assert drawn(FillPolicy(("ab", "a")), 9, aa=1, ab=1) == ["ab", "aa"]


def test_the_last_job_overshoots_or_is_skipped() -> None:
    assert drawn(FillPolicy(), 3, a=2, b=2, c=1) == ["a", "b"]
    assert drawn(FillPolicy(), 3, overshoot=False, a=2, b=2, c=1) == ["a", "c"]


def test_extra_nodes_count_against_what_is_already_queued() -> None:
    assert drawn(FillPolicy(extra_nodes=2), -1, a=1, b=1) == ["a"]
    assert drawn(FillPolicy(extra_nodes=2), -2, a=1, b=1) == []


@pytest.mark.parametrize(
    ("backlog", "order"), [("bcc", "abcd"), ("bccc", "acbd"), ("ccc", "abcd"), ("bcccddd", "adcb")]
)
def test_a_backlog_over_the_ratio_takes_second_place(backlog: str, order: str) -> None:
    policy = FillPolicy(tuple("abcd"), promotions=(Promotion("c", "b", 2), Promotion("d", "b", 2)))
    assert class_order(policy, [Candidate(str(i), name, 1) for i, name in enumerate(backlog)]) == list(order)
