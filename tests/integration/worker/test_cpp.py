"""C++ that a side builds. Without a GPU the kernels are plain C++, which takes the same way through ako."""

import json
from pathlib import Path

import pytest
from world import HARNESS, ako, clone, configure, edit, git, plain_task, repository, write

# As SGLang's load_jit: one module name, and a header that is included by its absolute path in the host.
WRAPPER = """
    import functools, pathlib, torch
    from tvm_ffi.cpp import load_inline

    HERE = pathlib.Path(__file__).parent.resolve()

    @functools.cache
    def module():
        source = f'#include "{HERE}/csrc/scale.h"\\nTVM_FFI_DLL_EXPORT_TYPED_FUNC(scale, scale);'
        return load_inline("lib_jit", cpp_sources=[source], extra_include_paths=[str(HERE / "include")])

    def double(x):
        x, out = x.contiguous(), torch.empty(x.shape)
        module().scale(out.data_ptr(), x.data_ptr(), x.numel())
        return out
"""
SCALE = """
    #include <lib/settings.h>
    inline void scale(int64_t out, int64_t x, int64_t count) {
      for (volatile int round = 0; round < settings()[1]; round = round + 1)
        for (int64_t i = 0; i < count; ++i) ((volatile float*)out)[i] = ((float*)x)[i] * settings()[0];
    }
"""
# GCC shares such a table between all libraries of a process, unless it is told not to.
SETTINGS = "inline volatile int* settings() {\n  static volatile int table[] = {2, 30000};\n  return table;\n}\n"
MODEL = "import torch\nfrom lib.ops import double\nprint('time:', 5 + double(torch.ones(2, 8)).sum().item(), 'ms')\n"


@pytest.fixture
def jit_host(tmp_path):
    files = {"lib/__init__.py": "", "lib/ops.py": WRAPPER, "lib/csrc/scale.h": SCALE, "lib/csrc/idle.h": "int a;\n"}
    canonical = repository(tmp_path / "canonical", files | {"lib/include/lib/settings.h": SETTINGS, "model.py": MODEL})
    host = clone(canonical, tmp_path / "a host", upstream=canonical)
    ako("init", "t", "--from", "a host/lib/ops.py:double")
    write("t", {"harness.py": HARNESS})
    configure("t", cases=[{"rows": 4}], vary=None)
    return host


def test_an_edited_header_of_the_host_is_what_runs_from_bench_to_the_model(jit_host):
    assert "ako add 'a host/lib/csrc/scale.h' t" in ako("bench", "t").out
    for name in ("csrc/idle.h", "include/lib/settings.h"):
        ako("add", jit_host / "lib" / name, "t")
    write("t/solution", {"idle.h": "int b;\n"})
    assert ako("bench", "t", "--json", status=1).json["unreached"] == ["idle.h"]
    write("t/solution", {"idle.h": "int a;  // the same code\n"})

    edit("t/solution/settings.h", "{2,", "{3,")
    assert ako("bench", "t", "--json", status=1).json["verdict"] == "wrong"
    edit("t/solution/settings.h", "{3, 30000}", "{2, few}")
    failure = ako("bench", "t", "--json", status=1).json["failure"]
    assert failure["check"] == "compile" and "table[] = {2, few}" in failure["detail"]
    assert failure["message"].startswith("it does not compile: solution/settings.h:2: ") and "few" in failure["message"]
    edit("t/solution/settings.h", "few}", "1};\n  throw std::runtime_error(__FILE__)")
    message = ako("bench", "t", "--json", status=1).json["failure"]["message"]
    assert "RuntimeError: lib/include/lib/settings.h (ops.py, line " in message
    edit("t/solution/settings.h", ";\n  throw std::runtime_error(__FILE__)", "")
    assert git(jit_host, "status", "--porcelain", "--ignored") == ""

    assert ako("port", "t", "--accept", "same", "--json").json["verdict"] == "same"  # the tests' clock sees no C++
    assert "{2, 1}" in git(jit_host, "show", "HEAD:lib/include/lib/settings.h")
    metric = {"regex": r"time: ([\d.]+) ms", "runs": 3, "cold_start": False}
    configure("t", validate={"model": {"command": "python model.py", **metric}})
    checks = ako("validate", "t", "--json").json["model"]["checks"]
    assert (checks[0]["status"], checks[0]["detail"]) == ("passed", "the model built and loaded settings.h")

    record = json.loads(max(Path("t/.ako/runs").iterdir(), key=lambda path: int(path.stem)).read_text())
    assert "../a host/lib/csrc/scale.h" in record["evidence"]["imported"]  # so a change to it makes the result stale


def _module(name):
    return f"""
        #include <Python.h>
        #include "factor.h"
        static PyObject* factor(PyObject*, PyObject*) {{ return PyLong_FromLong(FACTOR); }}
        static PyMethodDef methods[] = {{{{"factor", factor, METH_NOARGS, ""}}, {{}}}};
        static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{name}", "", -1, methods}};
        PyMODINIT_FUNC PyInit_{name}() {{ return PyModule_Create(&definition); }}
    """


def _with_extension(call, source, **options):
    arguments = {"name": "scaling", "verbose": True, **options}
    wrapper = (
        "import pathlib, torch\nfrom torch.utils.cpp_extension import load\n\n"
        f"built = load(sources=[pathlib.Path(__file__).with_name('scaling.cpp')], **{arguments})\n\n"
        f"def double(x):\n    return x * {call}\n"
    )
    task = plain_task("a task", wrapper, wrapper)
    write(task / "input", {"scaling.cpp": source, "factor.h": "#define FACTOR 2\n"})
    return write(task / "solution", {"factor.h": "#define FACTOR 3\n"}).parent


def test_each_side_gets_its_own_torch_extension_of_one_name_and_a_killed_build_blocks_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("AKO_BUILD_DIR", str(tmp_path / "builds"))
    task = _with_extension("built.factor()", _module("scaling"))
    assert ako("bench", task, "--json", status=1).check == "tolerance"
    libraries = {path: path.stat().st_mtime_ns for path in tmp_path.glob("builds/*/*.so")}
    assert len(libraries) == 2
    for library in libraries:
        library.with_name("lock").touch()
    write(task / "solution", {"factor.h": "#define FACTOR (1 + 1)\n"})
    assert ako("bench", task, "--json").json["cases"][0]["correct"]
    assert {path: path.stat().st_mtime_ns for path in libraries} == libraries


def test_both_sides_may_register_one_operator_from_cpp():
    source = """
        #include <torch/csrc/stable/library.h>
        #include "factor.h"
        static void factor(StableIValue* stack, uint64_t, uint64_t) { stack[0] = FACTOR; }
        STABLE_TORCH_LIBRARY(scaling_ops, m) { m.def("factor() -> int"); }
        STABLE_TORCH_LIBRARY_IMPL(scaling_ops, CompositeExplicitAutograd, m) { m.impl("factor", &factor); }
    """
    task = _with_extension("torch.ops.scaling_ops.factor()", source, is_python_module=False)
    assert ako("bench", task, "--json", status=1).check == "tolerance"


@pytest.mark.parametrize(
    ("folder", "said"), [("two words", "a space in its path"), ("t/ako.yaml", "cannot be written")]
)
def test_an_unfit_folder_for_builds_is_not_the_solutions_fault(monkeypatch, folder, said):
    monkeypatch.setenv("AKO_BUILD_DIR", str(Path(folder).resolve()))
    solution = "from tvm_ffi.cpp import load_inline\n\nload_inline('k', cpp_sources='int a;')\n"
    result = ako("bench", plain_task("t", solution=solution), "--json", status=1).json
    assert result["verdict"] == "unchecked" and said in result["error"]["message"]


def test_cuda_without_a_gpu_is_unchecked():
    solution = "from torch.utils.cpp_extension import load_inline\n\nload_inline('k', '', '__global__ void k() {}')\n"
    assert ako("bench", plain_task("t", solution=solution), "--json", status=1).missing == {
        ("needs_gpu", "environment")
    }
