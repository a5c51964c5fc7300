import pytest
import torch

from ako.worker.checks import jumps

WANT = torch.ones(4, 8)


def with_rows(**values):
    out = WANT.clone()
    for name, value in values.items():
        out["abcd".index(name)] = value
    return {"out": out}


@pytest.mark.parametrize(
    ("got", "draws", "rows"),
    [
        (with_rows(b=5), [with_rows(), with_rows(b=5.01)], [1]),
        (with_rows(b=5, d=-3), [with_rows(d=-3), with_rows(b=5)], [1, 3]),
        (with_rows(b=5, d=-3), [with_rows(b=5)], []),  # one row is left unexplained
        (with_rows(b=5), [with_rows(b=1.5), with_rows(c=5)], []),  # it moves less, or another row does
        (with_rows(b=5), [with_rows(a=5, b=5, c=5)], []),  # every input's last bit matters
        (with_rows(b=torch.inf), [with_rows(b=torch.inf)], []),
        (with_rows(a=5, b=5, c=5), [with_rows(a=5, b=5, c=5)], []),  # most rows are no accident
    ],
)
def test_a_row_is_excused_only_where_a_rounding_moves_it_as_far(got, draws, rows):
    remaining = iter(draws)
    found = jumps.explained(got, with_rows(), lambda: next(remaining, None))
    assert [row for mask in found.values() for row in mask.flatten().nonzero().flatten().tolist()] == rows


@pytest.mark.parametrize(
    ("got", "baseline", "expected"),
    [
        (with_rows(a=5, b=-2), with_rows(c=4), True),
        (with_rows(a=50), with_rows(c=4), False),
        (with_rows(a=torch.nan), with_rows(c=4), False),
        (with_rows(a=1.11), with_rows(c=1.05), False),  # the baseline does not jump
    ],
)
def test_an_input_is_dropped_only_if_the_baseline_jumps_as_far(got, baseline, expected):
    assert jumps.as_far(got, baseline, with_rows()) == expected
