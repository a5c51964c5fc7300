import importlib.util
import multiprocessing

import pytest
import torch
from world import ROOT

from ako.worker.compat import cute
from ako.worker.faults import Interruption


def test_a_kernel_that_was_compiled_in_another_process_is_not_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTE_DSL_ARCH", "sm_90a")
    compiler = pytest.importorskip("cutlass.base_dsl.compiler").Compiler
    spec = importlib.util.spec_from_file_location("k", ROOT / "templates/tasks/cute_silu_and_mul/solution/kernel.py")
    spec.loader.exec_module(kernel := importlib.util.module_from_spec(spec))
    original, compiled = compiler.compile, []

    def record(self, module, pipeline, *args, **kwargs):
        original(self, module, pipeline, *args, **kwargs)
        compiled.append(("cute-to-nvvm" in pipeline, str(module)))
        raise Interruption  # loading it would need a GPU

    monkeypatch.setattr(compiler, "compile", record)
    cache = cute.Cache(tmp_path)

    def compile_kernel(hidden):
        with cache.used(), pytest.raises(Interruption):
            kernel._compiled(torch.bfloat16, hidden)
        return compiled[-1]

    ran_passes, expected = compile_kernel(64)
    assert ran_passes
    with cache.deferring(), pytest.raises(cute.Deferred) as deferred:
        kernel._compiled(torch.bfloat16, 64)
    (child := multiprocessing.get_context("fork").Process(target=deferred.value.compile)).start()
    child.join()
    assert compile_kernel(64) == (False, expected)
    kernel.THREADS = 128
    ran_passes, other = compile_kernel(64)
    assert ran_passes and other != expected
