"""Triton's private APIs. Importing this module does not import Triton."""

import ast
import functools
import hashlib
import os
import random
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

from ako.common.patching import replaced
from ako.worker.compat import PrivateApi
from ako.worker.faults import causes

_INTERPRETER = "triton.runtime.interpreter"
_AUTOTUNER = "triton.runtime.autotuner:Autotuner"
# The errors for which the autotuner passes over a configuration. The last is static_assert's in the interpreter.
_REFUSALS = {"OutOfResources", "CompileTimeAssertionFailure", "PTXASError", "AssertionError"}
LAUNCH_IMPORT = "triton.experimental.gluon.nvidia.hopper"  # what the first launch imports

LAUNCHES = PrivateApi(
    "triton.launches",
    "Triton kernels",
    (
        "triton.runtime.jit:JITFunction",
        "triton.runtime.jit:JITFunction.run",
    ),
)
INTERPRETER = PrivateApi(
    "triton.interpreter",
    "Triton kernels without a GPU",
    (
        f"{_INTERPRETER}:InterpretedFunction",
        *(f"{_INTERPRETER}:{name}" for name in ("_patch_lang", "_implicit_cvt", "_get_np_dtype", "GridExecutor")),
        *(
            f"{_INTERPRETER}:{name}"
            for name in ("interpreter_builder", "interpreter_semantic", "ReduceScanOpInterface", "ASTTransformer")
        ),
    ),
    setup=f"{__name__}.interpreter:patch",
    device="cpu",
)
INTERPRETER_RESULTS = PrivateApi(
    "triton.interpreter_results", INTERPRETER.needed_for, (), f"{__name__}.low_precision:self_test", device="cpu"
)
TYPE_CACHE = PrivateApi(
    "triton.type_cache",
    "a faster interpreter",
    (f"{_INTERPRETER}:_get_np_dtype",),
    setup=f"{__name__}.type_cache:install",
    device="cpu",
)
AUTOTUNER = PrivateApi(
    "triton.autotuner",
    "kernels with @triton.autotune",
    (_AUTOTUNER, *(f"{_AUTOTUNER}.{name}" for name in ("_bench", "check_disk_cache", "prune_configs", "run"))),
)
COMPILER = PrivateApi(
    "triton.compiler",
    "ako tune, compile-only profiles and precompiling",
    (
        "triton.runtime:driver",
        "triton.backends.compiler:GPUTarget",
        "triton:AsyncCompileMode",
        "triton.compiler.compiler:max_shared_mem",
        "triton.runtime.cache:get_cache_manager",
        "triton.runtime.cache:triton_key",
    ),
)
COMPILATIONS = PrivateApi(
    "triton.compilations",
    "leaving the GPU to other runs while a kernel compiles",
    ("triton.runtime.jit:JITFunction", "triton.runtime.jit:JITFunction._do_compile"),
    device="cuda",
)
FRONT_END = PrivateApi(
    "triton.front_end",
    "seeing which lines of a kernel were compiled",
    (
        "triton.compiler.code_generator:CodeGenerator",
        "triton.compiler.compiler:make_backend",
        "triton._C.libtriton:ir",
        "triton.compiler.compiler:ASTSource.make_ir",
    ),
    device="cuda",
)

# Gets the kernel, and a function that launches it and takes any keyword arguments to change.
Around = Callable[[Any, "functools.partial[Any]"], Any]


def interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def intercept_launches(around: Around) -> AbstractContextManager[None]:
    """Have `around` make every launch within the block, compiled or interpreted."""
    kind = INTERPRETER.get() if interpreting() else LAUNCHES.get()
    original = kind.run

    def run(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        return around(kernel, functools.partial(original, kernel, *args, **kwargs))

    return replaced(kind, "run", run)


def _within(around: Callable[[], AbstractContextManager[None]], method: Callable[..., Any]) -> Callable[..., Any]:
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with around():
            return method(*args, **kwargs)

    return wrapped


def wrap_compilations(around: Callable[[], AbstractContextManager[None]]) -> AbstractContextManager[None]:
    """Have each compilation of the block happen within `around`."""
    kind = COMPILATIONS.get()
    return replaced(kind, "_do_compile", _within(around, kind._do_compile))


def skip_autotune_benchmarks() -> None:
    """Make @triton.autotune take its first configuration, where nothing can be timed."""
    tuner = AUTOTUNER.get()
    tuner._bench = lambda self, *args, **kwargs: [0.0, 0.0, 0.0]
    tuner.check_disk_cache = lambda self, key, configs, benchmark: benchmark()


def wrap_autotune_benchmarks(around: Callable[[], AbstractContextManager[None]]) -> None:
    tuner = AUTOTUNER.get()
    tuner._bench = _within(around, tuner._bench)


def _run_config(tuner: Any, config: Any, args: Any, kwargs: Any) -> Any:
    if config.pre_hook:
        config.pre_hook(tuner.nargs | kwargs | config.all_kwargs())
    return tuner.fn.run(*args, **kwargs, **config.all_kwargs())


def run_first_working_config(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Stand in for Autotuner.run, without a search."""
    from triton.errors import TritonError

    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    configs = tuner.prune_configs(kwargs)
    for config in configs:
        try:
            return _run_config(tuner, config, args, kwargs)
        except TritonError:
            if config is configs[-1]:
                raise
    return None


def _configurations(configs: list[Any]) -> list[Any]:
    """The interpreter has no warps or stages, so there only the kernel's own parameters tell two apart."""
    return list({repr(config.kwargs): config for config in configs}.values()) if interpreting() else configs


def configuration_count(values: Iterable[Any], launched: Collection[str]) -> int:
    """Return the most configurations that a launched kernel among `values` can be autotuned to."""
    counts = [0]
    for value in values if AUTOTUNER.available else ():
        while type(value).__module__.startswith("triton.") and not isinstance(value, AUTOTUNER.get()):
            value = getattr(value, "fn", None)
        if isinstance(value, AUTOTUNER.get()) and value.base_fn.__name__ in launched and value.configs[1:]:
            counts.append(len(_configurations(value.configs)))
    return max(counts)


def _is_refusal(error: Exception) -> bool:
    return bool({type(cause).__name__ for cause in causes(error)} & _REFUSALS)


def forced_configuration(index: int, on_refusal: Callable[[], None]) -> AbstractContextManager[None]:
    """Have @triton.autotune try and take that configuration. `on_refusal` hears of one that it never could."""

    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        configs = _configurations(tuner.prune_configs(kwargs))
        config = configs[index % len(configs)]
        try:
            if len(tuner.configs) > 1:  # the search runs on the caller's own tensors, and must undo its writes
                named = tuner.nargs | kwargs | config.all_kwargs()
                tuner.pre_hook(named)
                _run_config(tuner, config, args, kwargs)
                tuner.post_hook(named, exception=None)
                tuner.pre_hook(named, reset_only=True)
            return _run_config(tuner, config, args, kwargs)
        except Exception as error:
            if _is_refusal(error):
                on_refusal()
            raise

    return replaced(AUTOTUNER.get(), "run", run)


def without_search(seed: int) -> AbstractContextManager[None]:
    """Have @triton.autotune take a configuration by `seed` where it would search, and not remember it."""
    if not AUTOTUNER.available:
        return nullcontext()
    original = AUTOTUNER.get().run

    def rank(*_: Any, config: Any, **__: Any) -> list[float]:
        return [random.Random(f"{seed} {config}").random()]

    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            with (
                replaced(AUTOTUNER.get(), "_bench", rank),
                replaced(tuner, "cache", dict(tuner.cache)),
                replaced(tuner, "cache_results", False),
            ):
                return original(tuner, *args, **kwargs)
        except Exception as error:
            if not _is_refusal(error):
                raise
        return original(tuner, *args, **kwargs)

    return replaced(AUTOTUNER.get(), "run", run)


def compiled_lines(kernel: Any) -> set[tuple[str, int]]:
    """Return the source lines of a compiled kernel. It may have come from the cache, so the front end runs again."""
    generator, make_backend, ir = (FRONT_END.get(index) for index in range(3))
    lines, visit = set(), generator.visit

    def noting(self: Any, node: Any) -> Any:
        if isinstance(node, ast.stmt) and hasattr(node, "lineno"):  # the generator makes some of its own
            lines.add((self.file_name, self.begin_line + node.lineno))
        return visit(self, node)

    backend, context = make_backend(kernel.metadata.target), ir.context()
    options = backend.parse_options(kernel.metadata._asdict())
    ir.load_dialects(context)
    backend.load_dialects(context)
    with replaced(generator, "visit", noting):
        code = backend.get_codegen_implementation(options)
        kernel.src.make_ir(kernel.metadata.target, options, code, backend.get_module_map(), context)
    return lines


class OfflineDriver:
    """As much of a driver as compiling needs, for a process that cannot use CUDA."""

    def __init__(self, target: Any = None, launcher_cls: Any = None) -> None:
        self.target, self.launcher_cls = target or COMPILER.get(1)("cuda", 90, 32), launcher_cls

    @classmethod
    def like_active(cls) -> "OfflineDriver":
        active = COMPILER.get(0).active
        return cls(active.get_current_target(), active.launcher_cls)

    def activate(self) -> None:
        COMPILER.get(0).set_active(self)
        skip_autotune_benchmarks()

    def build_launcher(self, kernel: Any) -> None:
        if self.launcher_cls:
            self.launcher_cls(kernel.src, kernel.metadata)

    def get_current_target(self) -> Any:
        return self.target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")


def deferred_compiles(work: dict[str, Callable[[], Any]]) -> AbstractContextManager[None]:
    """Within the block, put each compilation into `work` under Triton's key, in place of running it."""
    mode = COMPILER.get(2)(None)
    mode.submit = lambda key, compile_kernel, *_: work.update({key: compile_kernel})
    return cast(AbstractContextManager[None], mode)


def max_shared_bytes(device: int) -> int:
    return int(COMPILER.get(3)(device))


def is_cached(key: str) -> bool:
    folder = COMPILER.get(4)(hashlib.sha256(key.encode()).hexdigest()).cache_dir
    return any(name.startswith("__grp__") for name in os.listdir(folder))


def hash_installation() -> None:
    """Compute the hash of all of Triton, which the first compilation otherwise waits for."""
    COMPILER.get(5)()
