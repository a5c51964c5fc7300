"""Stable ids of input mutations, checks and skip reasons. They are stored and printed in JSON: never change one."""

from enum import Enum
from typing import NoReturn

from ako.common.errors import SetupError


class _Id(str, Enum):  # noqa: UP042 (a host's Python may be 3.10, which has no StrEnum)
    def __str__(self) -> str:
        return str(self.value)

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise SetupError(
            f"A stored run has the {cls.__name__} id {value!r}, which this ako does not know.",
            "Upgrade ako, or remove that run from .ako/runs/.",
        )


class Mutation(_Id):
    """How a test input differs from what the harness makes, or how it is used."""

    LARGE = "large"
    SMALL = "small"
    ZEROS = "zeros"
    SHIFTED_UP = "shifted_up"
    SHIFTED_DOWN = "shifted_down"
    MIXED_ROWS = "mixed_rows"
    SPIKES = "spikes"
    NOISE = "noise"
    VERY_LARGE = "very_large"
    VERY_SMALL = "very_small"
    RESCALED = "rescaled"
    OTHER_SCALAR = "other_scalar"
    OTHER_SEED = "other_seed"
    PADDED = "padded"
    TRANSPOSED = "transposed"
    UNALIGNED = "unaligned"
    PADDED_BATCHES = "padded_batches"
    SAME_ADDRESS = "same_address"
    SECOND_CALL = "second_call"
    REPEATED_CALLS = "repeated_calls"
    DELAYED_STREAMS = "delayed_streams"
    DELAYED_INPUTS = "delayed_inputs"
    PAST_INT32 = "past_int32"
    SANITIZER = "sanitizer"
    TIMED = "timed"


VIEWS = (Mutation.PADDED, Mutation.TRANSPOSED, Mutation.UNALIGNED, Mutation.PADDED_BATCHES)

# Version 0.1 stored and printed these names, under the key `twist`.
TWISTS = {
    Mutation.LARGE: "large values",
    Mutation.SMALL: "small values",
    Mutation.ZEROS: "all zeros",
    Mutation.SHIFTED_UP: "values shifted by 300",
    Mutation.SHIFTED_DOWN: "values shifted by -300",
    Mutation.MIXED_ROWS: "rows of mixed sizes",
    Mutation.SPIKES: "a spike in each row",
    Mutation.NOISE: "normal noise",
    Mutation.VERY_LARGE: "very large values",
    Mutation.VERY_SMALL: "very small values",
    Mutation.RESCALED: "rescaled values",
    Mutation.OTHER_SCALAR: "another scalar",
    Mutation.PADDED: "a padded view",
    Mutation.TRANSPOSED: "a transposed view",
    Mutation.UNALIGNED: "an unaligned view",
    Mutation.PADDED_BATCHES: "a view padded between batches",
    Mutation.SAME_ADDRESS: "new values at the same address",
    Mutation.SECOND_CALL: "a second call",
    Mutation.REPEATED_CALLS: "repeated calls",
    Mutation.DELAYED_STREAMS: "other streams held back",
    Mutation.DELAYED_INPUTS: "inputs that arrive late",
    Mutation.PAST_INT32: "more than 2^31 elements",
    Mutation.SANITIZER: "compute-sanitizer",
    Mutation.TIMED: "the timed calls",
}

# Display text, which may be reworded freely.
DESCRIPTIONS = TWISTS | {
    Mutation.MIXED_ROWS: "rows of mixed magnitudes",
    Mutation.OTHER_SEED: "another seed",
    Mutation.DELAYED_STREAMS: "other streams delayed",
    Mutation.DELAYED_INPUTS: "inputs written late",
}


class Check(_Id):
    """The check that a wrong solution failed."""

    IMPORT = "import"
    COMPILE = "compile"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out of memory"
    STRUCTURE = "structure"
    TYPE = "type"
    SHAPE = "shape"
    DTYPE = "dtype"
    DEVICE = "device"
    LAYOUT = "layout"
    STRIDES = "strides"
    VALUE = "value"
    EXACT = "exact"
    TOLERANCE = "tolerance"
    ACCURACY = "accuracy"
    BIAS = "bias"
    CODES = "codes"
    GUARD_BAND = "guard band"
    ARGUMENTS = "arguments"
    STATE = "state"
    STREAMS = "streams"
    THREADS = "threads"
    TAMPERING = "tampering"
    TIMED_CALLS = "timed calls"
    PHYSICAL_FLOOR = "physical floor"
    SANITIZER = "sanitizer"


class SkipReason(_Id):
    """Why something was not checked or not timed."""

    FAILS = "fails"  # the baseline, the reference or the harness fails on the input
    DECLINED = "declined"
    NOT_APPLICABLE = "not_applicable"
    NEEDS_GPU = "needs_gpu"
    OUT_OF_MEMORY = "out_of_memory"
    TOO_LARGE = "too_large"
    TOOL_MISSING = "tool_missing"
    TOOL_FAILED = "tool_failed"
    UNSUPPORTED_API = "unsupported_api"
    TIME_BUDGET = "time_budget"
    KILLED = "killed"
    NOT_RUN = "not_run"
    UNREACHED = "unreached"  # of changed code
