"""The ways in which a check ends early, and how an exception in a user's code is put into words."""

import re
import traceback
from pathlib import Path

from ako.common.records.bench import Failure
from ako.worker.languages.cpp.diagnostics import CompilerError

_LIBRARY = re.compile(r"/(torch|triton|numpy|importlib|tvm_ffi)/(?!.*\.ako/)|<frozen ")
_BUILD_COPY = re.compile(r"\S*/[0-9a-f]{16}/copy/\d+/")  # C++ names its file by where it was built
_WORKER = str(Path(__file__).parent)
_NO_MEMORY = re.compile(
    r"CU(?:BLAS|DNN)_STATUS_\w*ALLOC\w*_FAILED|(?:CUDA error|\[CUDA\]): out of memory|CPUAllocator: can't allocate"
)
_NEEDS_GPU = re.compile(r"cuda|nvidia|\bgpu\b|active drivers?|in interpreter mode|not checkable", re.I)


class Wrong(Exception):
    """A result, or what a call did besides, is not right."""

    def __init__(self, check: str, message: str, worst: str = "", where: str = "", detail: str = "") -> None:
        super().__init__(message)
        self.failure = Failure(check, message, None, worst, where, detail)
        self.side = "solution"


class Finding(Exception):
    """The input does not count: the harness cannot make it, or the baseline does not get it right."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class Declined(Finding):
    """The harness says that there is no such input."""


class Random(Finding):
    """The baseline's results depend on random numbers that it draws itself."""


class Uncheckable(Exception):
    """This machine cannot run the input."""


class NoRoom(Uncheckable):
    """The device's memory ran out."""


class ContextLost(Exception):
    """An input that does not count has faulted the GPU, which takes a new process to fix."""


class Interruption(BaseException):
    """Ends a call from within a launch. No `except Exception` in the user's code catches it."""


class TooLarge(Interruption):
    """The interpreter would do `factor` times the work that it may."""

    def __init__(self, factor: float) -> None:
        self.factor = factor


def causes(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__) and cause not in chain:
        chain.append(cause)
    return chain


def _frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = [frame for cause in causes(error) for frame in traceback.extract_tb(cause.__traceback__)]
    return [f for f in frames if not f.filename.startswith(_WORKER) and not _LIBRARY.search(f.filename)]


def summary(error: BaseException) -> str:
    """One line: the first cause, and the last place in the user's code."""
    first = causes(error)[-1]
    lines = str(first).strip().splitlines() or [""]
    said = getattr(first, "error_message", None) or getattr(first, "msg", None) or lines[0]
    place = ""
    if isinstance(first, SyntaxError):
        place = f" ({Path(first.filename or '').name}, line {first.lineno})"
    elif frames := _frames(error):
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"
    return f"{type(first).__name__}{': ' if said else ''}{_BUILD_COPY.sub('', str(said).strip())[:400]}{place}"


def detail(error: BaseException) -> str:
    """The user's part of the traceback, and the compiler's excerpt if there is one."""
    lines = [f"{frame.filename}:{frame.lineno}: {frame.line}" for frame in _frames(error)[-4:]]
    excerpts = [str(cause) for cause in causes(error) if type(cause).__name__ == "CompilationError"]
    if isinstance(error, CompilerError):
        return error.excerpt
    return "\n".join([*lines, *(excerpts[-1].splitlines()[-6:] if excerpts else [])])


def lacks_memory(error: BaseException) -> bool:
    """Whether the device was full. Only torch's allocator for the GPU says so by the exception's type."""
    return any(type(c).__name__ == "OutOfMemoryError" or _NO_MEMORY.search(str(c)) for c in causes(error))


def needs_gpu(error: BaseException) -> bool:
    """Whether an exception on a CPU says more about the machine than about the code."""
    asserted = [frame.line or "" for frame in _frames(error)[-1:] if isinstance(error, AssertionError)]
    said = [] if isinstance(error, CompilerError) else [str(causes(error)[-1])]
    return any(_NEEDS_GPU.search(text) for text in [*said, *asserted])
