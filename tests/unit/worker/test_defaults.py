import pytest

from ako.common.records.inputs import InputSpec
from ako.worker.arguments import Arguments
from ako.worker.calls import ForwardAndBackward
from ako.worker.checks import defaults

SOURCE = """if mode == "gelu" or MODE in ('silu', "relu"): pass"""


@pytest.mark.parametrize(
    ("entry", "values", "expected"),
    [
        (lambda x, causal=False: x, {}, [True]),
        (lambda x, causal=False: x, {"causal": False}, [True]),
        (lambda x, causal=False: x, {"causal": True}, []),
        (lambda x, softcap=0.0, window_size=-1: x, {}, [0.37, 5]),
        (lambda x, mode="relu": x, {}, ["gelu", "silu"]),
        (lambda x, bias=None, residual=None, sm_scale=None: x, {}, ["<a vector>", "<a tensor like the result>", 0.37]),
        (lambda x, dim=-1, table=None: x, {}, []),
    ],
)
def test_other_values_for_what_is_left_at_its_default(entry, values, expected):
    found = defaults.candidates(entry, Arguments({"x": 1, **values}, True), SOURCE)
    assert [value for _, value in found] == expected


def test_an_argument_whose_default_has_changed_is_left_out():
    arguments = Arguments({"x": 1, "scale": 0.5, "shift": 3}, False)
    ((name, value),) = defaults.changed(lambda x, scale=1.0, shift=0: x, lambda x, scale=2.0, shift=0: x, arguments)
    without = defaults.apply(arguments, InputSpec({}, 0, argument=name, value=value), dict)
    assert ForwardAndBackward([]).invoke(lambda x, scale=2.0, shift=0: (x, scale, shift), without) == (1, 2.0, 3)
