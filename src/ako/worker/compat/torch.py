"""torch's private APIs. Importing this module does not import torch."""

import importlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from types import CodeType, ModuleType
from typing import Any

from ako.common.patching import before
from ako.worker.compat import PrivateApi

OPERATORS = PrivateApi(
    "torch.operators",
    "kernels that register torch.library operators",
    (
        "torch._library.custom_ops:CustomOpDef",
        "torch._ops:_OpNamespace",
        "torch._ops:_OpNamespace.__getattr__",
        "torch.library:Library._register_fake",
        "torch.library:_maybe_get_opdef",
    ),
)
MODE_STACKS = PrivateApi(
    "torch.mode_stacks",
    "noticing a torch function mode that a solution leaves on",
    ("torch._C:_len_torch_function_stack", "torch._C:_len_torch_dispatch_stack"),
)
DISPATCH_MODE = PrivateApi(
    "torch.dispatch_mode",
    "a quick racecheck of calls that use cuBLAS",
    ("torch.utils._python_dispatch:TorchDispatchMode",),
    device="cuda",
)
SLEEP = PrivateApi("torch.sleep", "timing and the stream checks on a GPU", ("torch.cuda:_sleep",), device="cuda")
FOREACH = PrivateApi("torch.foreach", "timing on a GPU", ("torch:_foreach_zero_", "torch:_foreach_add_"), device="cuda")
GRAPH_POOL = PrivateApi(
    "torch.graph_pool", "timing calls that cannot be captured", ("torch._C:_cuda_endAllocateToPool",), device="cuda"
)
SCALED_MM = PrivateApi("torch.scaled_mm", "the FP8 roofline", ("torch:_scaled_mm",), device="cuda")
DEMANGLE = PrivateApi("torch.demangle", "the names of C++ kernels", ("torch._C:_demangle",), device="cuda")
PROFILER = PrivateApi(
    "torch.profiler",
    "ako scan, and timing by CUPTI",
    ("torch.autograd.profiler:profile._prepare_trace", "torch._C._autograd:_ProfilerResult.events"),
)
LAZY_INIT = PrivateApi(
    "torch.lazy_init", "ako scan on a GPU", ("torch.cuda:_lazy_call", "torch.cuda:_lazy_init"), device="cuda"
)
PEAK_RESET = PrivateApi(
    "torch.peak_reset", "a model's peak memory", ("torch._C:_cuda_resetPeakMemoryStats",), device="cuda"
)
AUTOGRAD_STATE = PrivateApi(
    "torch.autograd_state", "ako init --capture", ("torch._C:_current_graph_task_id", "torch:Tensor._version")
)
DYNAMO_LINES = PrivateApi(
    "torch.dynamo_lines",
    "seeing which lines of a compiled model ran",
    (
        "torch._dynamo.symbolic_convert:InstructionTranslatorBase",
        "torch._dynamo.symbolic_convert:InstructionTranslatorBase.starts_line",
    ),
)
COMPILE_IMPORT = "torch._dynamo.repro.after_dynamo"  # what the first torch.compile imports
DYNAMO_KERNELS = PrivateApi(
    "torch.dynamo_kernels",
    "seeing which Triton kernels a compiled model launched",
    (
        "torch._higher_order_ops.triton_kernel_wrap:KernelSideTable",
        "torch._higher_order_ops.triton_kernel_wrap:KernelSideTable.add_kernel",
    ),
)
DYNAMO_FRAMES = PrivateApi(
    "torch.dynamo_frames",
    "reports from a running compiled model",
    ("torch._dynamo.eval_frame:skip_code", "torch._C._dynamo.eval_frame:set_eval_frame"),
)
DYNAMO_IMPORTS = PrivateApi(
    "torch.dynamo_imports",
    "putting both sides through torch.compile",
    (
        "torch._dynamo.symbolic_convert:InstructionTranslatorBase.import_source",
        "torch._dynamo.symbolic_convert:_import_module",
        "torch._dynamo:config.recompile_limit",
        "torch._dynamo:config.accumulated_recompile_limit",
    ),
    setup=f"{__name__}:_keep_modules_apart",
)
UNTRACED_CALLERS = ("torch._ops", "torch._dynamo.eval_frame")  # of a custom operator, and of a disabled function


def operator_classes() -> tuple[Any, Any, list[str]]:
    """Return the classes behind custom_op and `torch.ops.NAMESPACE`, and Library's methods that take an operator."""
    return OPERATORS.get(0), OPERATORS.get(1), ["impl", "_register_fake"]


def rename_custom_op_lookups(rename: Callable[[str], str]) -> None:
    """Change the name by which `register_fake` and its siblings look for a custom_op."""
    original, library = OPERATORS.get(4), vars(sys.modules["torch.library"])
    library["_maybe_get_opdef"] = lambda op: original(rename(op) if isinstance(op, str) else op)


def python_function(entry: Any) -> Any:
    """Return the function behind a torch.library.custom_op, or else `entry` itself."""
    return getattr(entry, "_init_fn", entry)


def active_modes() -> int:
    return int(MODE_STACKS.get(0)() + MODE_STACKS.get(1)()) if MODE_STACKS.available else 0


def gpu_sleep(cycles: int) -> None:
    SLEEP.get()(cycles)


def fill_all(tensors: list[Any], value: int) -> None:
    """Fill many tensors in a few launches."""
    FOREACH.get(0)(tensors)
    FOREACH.get(1)(tensors, value)


def abandon_graph_pool(device: int, pool: Any) -> None:
    with suppress(RuntimeError):
        GRAPH_POOL.get()(device, pool)


def demangle(symbol: str) -> str:
    return str(DEMANGLE.get()(symbol)) if symbol.startswith("_Z") and DEMANGLE.available else symbol


def raw_events(profile: Any) -> list[Any]:
    """Return a finished profile's Kineto records. torch takes seconds to make its own events of them."""
    PROFILER.require()
    return list(profile.kineto_results.events())


def before_profiling(observe: Callable[[Any], None]) -> None:
    """Call `observe` with each profiler that is about to start."""
    PROFILER.require()
    before(sys.modules["torch.autograd.profiler"].profile, "_prepare_trace", observe)


def skip_cuda_init() -> None:
    LAZY_INIT.require()
    sys.modules["torch.cuda"]._lazy_init = lambda: None  # type: ignore[attr-defined]


def before_peak_reset(observe: Callable[[], object]) -> None:
    for name in ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"):
        if hasattr(sys.modules["torch._C"], name):
            before(sys.modules["torch._C"], name, lambda *_: observe())


def in_backward() -> bool:
    return bool(AUTOGRAD_STATE.get()() != -1)


def write_count(tensor: Any) -> int:
    AUTOGRAD_STATE.require()
    return int(tensor._version)


def on_traced_line(observe: Callable[[str, int], None]) -> None:
    before(DYNAMO_LINES.get(), "starts_line", lambda self, line: observe(self.f_code.co_filename, line))


def kernel_code(kernel: Any) -> CodeType | None:
    """Return the Python code of a Triton kernel, which autotuners and heuristics may wrap."""
    while not hasattr(kernel, "__code__") and hasattr(kernel, "fn"):
        kernel = kernel.fn
    return getattr(kernel, "__code__", None)


def on_traced_kernel(observe: Callable[[Any], None]) -> None:
    before(DYNAMO_KERNELS.get(), "add_kernel", lambda _, kernel: observe(kernel))


def _keep_modules_apart() -> None:
    """Give the tracer a name for each side's copy of a module. It takes a name to mean one module for good."""
    tracer: Any = importlib.import_module(DYNAMO_IMPORTS.module)
    import_source = tracer.InstructionTranslatorBase.import_source
    modules: dict[str, ModuleType] = {}

    def import_own_source(self: Any, name: str) -> Any:
        if (module := sys.modules.get(name)) and modules.setdefault(name, module) is not module:
            name = f"{name}_{id(module)}"
            modules[name] = module
        return import_source(self, name)

    tracer.InstructionTranslatorBase.import_source = import_own_source
    tracer._import_module = lambda name: sys.modules.get(name) or modules.get(name) or importlib.import_module(name)


def without_recompile_limit() -> AbstractContextManager[None]:
    """Lift the limit past which torch.compile runs a function uncompiled."""
    DYNAMO_IMPORTS.require()
    config = importlib.import_module("torch._dynamo").config
    return config.patch(recompile_limit=sys.maxsize, accumulated_recompile_limit=sys.maxsize)  # type: ignore[no-any-return]


def frame_hook_setter() -> Callable[[Any], Any]:
    """Return the function that swaps torch.compile's frame hook. Without torch, it does nothing."""
    return getattr(sys.modules.get("torch._C._dynamo.eval_frame"), "set_eval_frame", id)
