"""The exceptions that end a check early, and how an exception in a user's code is classified and described."""

import ast
import linecache
import re
import sysconfig
import traceback
from pathlib import Path

from ako.common.records.ids import Check, SkipReason
from ako.common.records.inputs import Cause, Failure, Skip

_LIBRARY = re.compile(r"/(torch|triton|numpy|importlib|tvm_ffi|nvidia_cutlass_dsl)/(?!.*\.ako/)|<frozen ")
_BUILD_COPY = re.compile(r"\S*/[0-9a-f]{16}/copy/\d+/")  # C++ names its file by where it was built
_STDLIB = re.compile(re.escape(sysconfig.get_path("stdlib")) + "/(?!(site|dist)-packages/)")
_WORKER = str(Path(__file__).parent)
_NO_MEMORY = re.compile(
    r"CU(?:BLAS|DNN)_STATUS_\w*ALLOC\w*_FAILED|(?:CUDA error|\[CUDA\]): out of memory|CPUAllocator: can't allocate"
)
# What torch, Triton, the CUDA runtime and C++ argument checks say where there is no GPU.
_NO_GPU = re.compile(
    r"not compiled with CUDA|Found no NVIDIA driver|No CUDA GPUs are available|\b0 active drivers|libcuda\.so"
    r"|no CUDA-capable device|CUDA driver version is insufficient|'torch\._C' has no attribute '_cuda"
    r"|with arguments from the '(CPU|CUDA)' backend|not supported in interpreter mode|\(cpu tensor\?\)"
    r"|expected device_type=cuda|Unknown function cutlass_|Cannot access accelerator device"
    r"|(?i:(must be|expected)( on)?( an?)? cuda (tensor|device))"
)
_TESTS_FOR_GPU = re.compile(r"\.is_cuda\b|\bis_cuda\(|cuda\.is_available\(|\.type (==|!=|in|not in) \W*cuda\b")
_CAUSES: dict[str, Cause] = {
    "solution": "solution",
    "baseline": "baseline",
    "harness": "harness",
    "reference": "harness",
}


class Wrong(Exception):
    """A call's results or side effects failed a check."""

    def __init__(self, check: Check, message: str, worst: str = "", where: str = "", detail: str = "") -> None:
        super().__init__(message)
        self.failure = Failure(check, message, None, worst, where, detail)
        self.side = "solution"


class Skipped(Exception):
    """An input or a job cannot be checked."""

    def __init__(self, reason: SkipReason, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.skip = Skip(reason, cause, message)


class Finding(Skipped):
    """The baseline or the harness fails on an input. On one of the task's own cases, the task is broken."""

    def __init__(self, cause: Cause, message: str, detail: str = "", hint: str = "") -> None:
        super().__init__(SkipReason.FAILS, cause, message)
        self.detail, self.hint = detail, hint

    @classmethod
    def of_baseline(cls, failure: Failure) -> "Finding":
        place, hint = f" ({failure.worst})" if failure.worst else "", ""
        if failure.check == Check.ARGUMENTS:
            hint = "List the arguments that the kernel writes under `mutates` in ako.yaml, or under `scratch`."
        elif failure.check == Check.COMPILE:
            hint = "Build it as the host does. For an extension, check `include` and `flags` under host.extension."
        elif failure.interpreted:
            hint = "Triton's interpreter refuses some valid kernels. If this one is valid, run the task on a GPU."
        return cls("baseline", f"the baseline fails: {failure.message}{place}", failure.detail, hint)


class Unsupported(Skipped):
    """ako made an input up, and nothing shows that the baseline is meant to take it."""

    def __init__(self, message: str) -> None:
        super().__init__(SkipReason.DECLINED, "baseline", message)


class CompilerError(RuntimeError):
    def __init__(self, message: str, excerpt: str = "") -> None:
        super().__init__(message)
        self.excerpt = excerpt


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
    outside = [frame for frame in frames if not frame.filename.startswith(_WORKER)]
    return [frame for frame in outside if not _LIBRARY.search(frame.filename) and not _STDLIB.match(frame.filename)]


def summary(error: BaseException) -> str:
    """Summarise an exception in one line: its first cause, and the last place in the user's code."""
    first = causes(error)[-1]
    lines = str(first).strip().splitlines() or [""]
    said = first.msg if isinstance(first, SyntaxError) else getattr(first, "error_message", None) or lines[0]
    place = ""
    if isinstance(first, SyntaxError):
        place = f" ({Path(first.filename or '').name}, line {first.lineno})"
    elif frames := _frames(error):
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"
    return f"{type(first).__name__}{': ' if said else ''}{_BUILD_COPY.sub('', str(said).strip())[:400]}{place}"


def detail(error: BaseException) -> str:
    """Return the user's part of the traceback, and the compiler's excerpt if there is one."""
    lines = [f"{frame.filename}:{frame.lineno}: {frame.line}" for frame in _frames(error)[-4:]]
    excerpts = [str(cause) for cause in causes(error) if type(cause).__name__ == "CompilationError"]
    if isinstance(error, CompilerError):
        return error.excerpt
    return "\n".join([*lines, *(excerpts[-1].splitlines()[-6:] if excerpts else [])])


def lacks_memory(error: BaseException) -> bool:
    """Tell whether the device was full. Most libraries say so only in their message."""
    return any(
        type(cause).__name__ in ("OutOfMemoryError", "MemoryError") or _NO_MEMORY.search(str(cause))
        for cause in causes(error)
    )


def from_interpreter(error: BaseException) -> bool:
    """Tell whether Triton's interpreter could not run a kernel. A failed assertion is the kernel's own doing."""
    chain = causes(error)
    return any(type(c).__name__ == "InterpreterError" for c in chain) and not isinstance(chain[-1], AssertionError)


def _guards(frame: traceback.FrameSummary) -> list[ast.expr] | None:
    """Return the conditions under which a `raise` or `assert` fails. None for any other statement."""
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(frame.filename))))
    except (SyntaxError, ValueError):
        return None
    around = [n for n in nodes if isinstance(n, ast.stmt) and n.lineno <= (frame.lineno or 0) <= (n.end_lineno or 0)]
    if not any(isinstance(node, ast.Raise | ast.Assert) for node in around):
        return None
    return [node.test for node in around if isinstance(node, ast.If | ast.Assert)][-1:]


def needs_gpu(error: BaseException) -> bool:
    """Tell whether the lack of a GPU caused an exception. The word "cuda" in a user's message is no evidence."""
    first = causes(error)[-1]
    frames = traceback.extract_tb(first.__traceback__)
    if not frames or isinstance(first, CompilerError | NameError | SyntaxError):
        return False
    if "/torch/cuda/" in frames[-1].filename and not isinstance(first, TypeError):
        return True
    if frames[-1] in _frames(first) and (guards := _guards(frames[-1])) is not None:
        return any(_TESTS_FOR_GPU.search(ast.unparse(guard)) for guard in guards)
    return bool(_NO_GPU.search(str(first)))


def excuse(error: BaseException, who: str, on_gpu: bool) -> Skipped | None:
    """Return the skip for an exception that this machine caused, while the code of `who` ran."""
    cause = _CAUSES.get(who, "environment")
    if skipped := next((found for found in causes(error) if isinstance(found, Skipped)), None):
        return Skipped(skipped.skip.reason, skipped.skip.cause, str(skipped))
    if lacks_memory(error):
        return Skipped(SkipReason.OUT_OF_MEMORY, cause, f"the {who} ran out of memory")
    if not on_gpu and needs_gpu(error):
        return Skipped(SkipReason.NEEDS_GPU, cause, f"not checkable here, the {who} needs a GPU: {summary(error)}")
    return None
