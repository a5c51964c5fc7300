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
    TIES = "ties"
    MASKED = "masked"
    MASKED_ROWS = "masked_rows"
    ONE_ELEMENT = "one_element"
    SENTINEL = "sentinel"
    ALL_SENTINEL = "all_sentinel"
    DUPLICATE = "duplicate"
    EMPTY = "empty"
    LONGEST = "longest"
    OTHER_WIDTH = "other_width"
    FAR_PAGES = "far_pages"
    UNUSED_MEMORY = "unused_memory"
    OTHER_DEFAULT = "other_default"
    CONFIGURATION = "configuration"
    LONG_LOOPS = "long_loops"
    REQUIRES_GRAD = "requires_grad"
    FORWARD_ONLY = "forward_only"
    FROZEN = "frozen"
    INTERLEAVED = "interleaved"
    STRIDED = "strided"
    EXPANDED = "expanded"
    GRAPH = "graph"
    GRAPH_NEW_VALUES = "graph_new_values"
    EARLY_PRODUCER = "early_producer"
    ONES = "ones"
    REORDERED = "reordered"
    MANY_COPIES = "many_copies"
    CONFIDENT = "confident"
    LIKELY = "likely"
    PLUS_INFINITY = "plus_infinity"
    FAR_BELOW = "far_below"
    SOME_NEUTRAL = "some_neutral"
    UNEVEN = "uneven"
    GRAPH_UNEVEN = "graph_uneven"


# These give an argument the same values in another form.
VIEWS = (
    Mutation.PADDED,
    Mutation.TRANSPOSED,
    Mutation.UNALIGNED,
    Mutation.PADDED_BATCHES,
    Mutation.STRIDED,
    Mutation.EXPANDED,
    Mutation.OTHER_WIDTH,
)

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
    Mutation.TIES: "some equal values",
    Mutation.MASKED: "-inf in part of each row",
    Mutation.MASKED_ROWS: "-inf in whole rows, of all tensors of one shape",
    Mutation.ONE_ELEMENT: "one element changed since the last call",
    Mutation.SENTINEL: "padding",
    Mutation.ALL_SENTINEL: "nothing but padding",
    Mutation.ONES: "all ones",
    Mutation.REORDERED: "the sequences' lengths in reverse, at the same address",
    Mutation.UNEVEN: "one sequence longer, and another shorter",
    Mutation.PLUS_INFINITY: "+inf in whole rows",
    Mutation.FAR_BELOW: "values near -30,000, and the others positive",
    Mutation.LIKELY: "likely tokens",
    Mutation.SOME_NEUTRAL: "a neutral value in every second element",
    Mutation.DUPLICATE: "a repeated index",
    Mutation.MANY_COPIES: "one index throughout",
    Mutation.CONFIDENT: "confident, right predictions",
    Mutation.EMPTY: "a length or an index of 0",
    Mutation.LONGEST: "the longest length",
    Mutation.OTHER_WIDTH: "the other integer width",
    Mutation.FAR_PAGES: "pages past 2^31 elements",
    Mutation.UNUSED_MEMORY: "NaN in unused memory",
    Mutation.OTHER_DEFAULT: "an optional argument",
    Mutation.CONFIGURATION: "an autotune configuration",
    Mutation.LONG_LOOPS: "long loops",
    Mutation.REQUIRES_GRAD: "inputs that require gradients",
    Mutation.FORWARD_ONLY: "no backward pass",
    Mutation.FROZEN: "an input without a gradient",
    Mutation.INTERLEAVED: "another call before the backward pass",
    Mutation.STRIDED: "every second element",
    Mutation.EXPANDED: "a view with strides of 0",
    Mutation.GRAPH: "a CUDA graph, replayed after calls at other sizes",
    Mutation.GRAPH_NEW_VALUES: "a CUDA graph, replayed on new values",
    Mutation.GRAPH_UNEVEN: "a CUDA graph, replayed on a longer sequence",
    Mutation.EARLY_PRODUCER: "a producer that signals early",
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
    GRADIENT = "gradient"
    DISTRIBUTION = "distribution"
    CUDA_GRAPH = "cuda graph"
    PDL = "pdl"
    GLOBAL_STATE = "global state"


# What servers ask of a kernel, and a task may waive.
DEMANDS = (Check.CUDA_GRAPH, Check.PDL, Check.GLOBAL_STATE)


class SkipReason(_Id):
    """Why something was not checked or not timed."""

    FAILS = "fails"  # the baseline, the reference or the harness fails on the input
    DECLINED = "declined"
    NOT_APPLICABLE = "not_applicable"
    NEEDS_GPU = "needs_gpu"
    OUT_OF_MEMORY = "out_of_memory"
    MEMORY_IN_USE = "memory_in_use"  # by other processes, so it might fit at another time
    TOO_LARGE = "too_large"
    TOOL_MISSING = "tool_missing"
    TOOL_FAILED = "tool_failed"
    UNSUPPORTED_API = "unsupported_api"
    TIME_BUDGET = "time_budget"
    KILLED = "killed"
    NOT_RUN = "not_run"
    UNREACHED = "unreached"  # of changed code
