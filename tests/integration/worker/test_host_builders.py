"""Hosts that build C++ their own way: with a private ninja builder, or ahead of time."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from torch.utils import cpp_extension
from world import HARNESS, ako, clone, configure, edit, git, repository, write

# It keeps a cache by name alone, so whatever it compiles is what the user's server gets from then on.
BUILDER = """
    import ctypes, functools, os, pathlib, subprocess

    HERE = pathlib.Path(__file__).parent.resolve()

    @functools.cache
    def load(name):
        folder = pathlib.Path(os.environ["LIB_CACHE"], "scale")
        if not (folder / "scale.so").exists():
            folder.mkdir(parents=True, exist_ok=True)
            export = f'extern "C" int get() {{ return {name}(); }}'
            (folder / "main.cpp").write_text(f'#include "{HERE}/csrc/scale.h"\\n{export}')
            (folder / "build.ninja").write_text(
                f"rule cc\\n  command = c++ -fPIC -I '{HERE}/include' -c $in -o $out\\n"
                "rule link\\n  command = c++ -shared $in -o $out\\n"
                "build main.o: cc main.cpp\\nbuild scale.so: link main.o\\n"
            )
            subprocess.run(["ninja", "-C", folder], check=True, capture_output=True)
        return ctypes.CDLL(folder / "scale.so")
"""
WRAPPER = 'from lib.builder import load\n\ndef double(x):\n    return x * load("factor").get()\n'


@pytest.fixture
def host(tmp_path, monkeypatch):
    files = {"lib/__init__.py": "", "lib/builder.py": BUILDER, "lib/ops.py": WRAPPER}
    files |= {"lib/csrc/scale.h": "#include <two.h>\ninline int factor() { return TWO; }\n"}
    canonical = repository(tmp_path / "canonical", files | {"lib/include/two.h": "#define TWO 2\n"})
    host = clone(canonical, tmp_path / "a host", upstream=canonical)
    monkeypatch.setenv("LIB_CACHE", str(tmp_path / "cache"))
    ako("init", "t", "--from", "a host/lib/ops.py:double")
    write("t", {"harness.py": HARNESS})
    configure("t", cases=[{"rows": 4}], vary=None)
    return host


def test_a_private_builder_runs_the_edit_and_caches_only_the_hosts_version(host):
    assert "ako add 'a host/lib/csrc/scale.h' t" in ako("bench", "t").out
    cached = Path("cache/scale/scale.so").read_bytes()
    ako("add", host / "lib/include/two.h", "t")
    write("t/solution", {"two.h": "#define TWO 3\n"})
    assert ako("bench", "t", "--json", status=1).check == "tolerance"
    assert Path("cache/scale/scale.so").read_bytes() == cached

    Path("cache/scale/scale.so").unlink()
    write("t/solution", {"two.h": "#define TWO (1 +\n"})
    assert ako("bench", "t", "--json", status=1).check == "compile"
    ako("add", host / "lib/csrc/scale.h", "t")
    write("t/solution", {"two.h": "#define TWO (1 + 1)\n"})
    for file in ("ops.py", "scale.h"):  # the host's own sources no longer compile with this wrapper
        edit(f"t/solution/{file}", "factor", "multiplier")
    assert ako("bench", "t", "--full", "--json").json["unreached"] == []
    assert not Path("cache/scale/scale.so").exists() and git(host, "status", "--porcelain", "--ignored") == ""


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("capture_output=True)", 'capture_output=True)\n        (folder / "scale.so").stat()', "moves or inspects"),
        ('["ninja", "-C", folder]', '["sh", "-c", "ninja && rm build.ninja"], cwd=folder', "No build that ako follows"),
    ],
)
def test_a_builder_that_cannot_be_followed_is_unchecked_with_the_cause(host, old, new, said):
    edit(host / "lib/builder.py", old, new)
    ako("add", host / "lib/include/two.h", "t")
    write("t/solution", {"two.h": "#define TWO 3\n"})
    result = ako("bench", "t", "--json", status=1).json
    assert result["verdict"] == "unchecked" and said in str(result["error"])


BINDINGS = """
    #include <torch/csrc/stable/library.h>
    void scale(StableIValue*, uint64_t, uint64_t);
    void other(StableIValue*, uint64_t, uint64_t);
    STABLE_TORCH_LIBRARY(lib_ops, m) {
      m.def("scale(Tensor! x, "  // in place; "quoted"
            "int!? times=1) -> ()");
      m.def("other() -> ()");
    }
    STABLE_TORCH_LIBRARY_IMPL(lib_ops, CPU, m) {
      m.impl("scale", &scale);
      m.impl("other", &other);
    }
"""
SCALE = """
    #include <torch/csrc/inductor/aoti_torch/c/shim.h>
    #include "factor.h"
    void scale(uint64_t* stack, uint64_t, uint64_t) {
      auto x = (AtenTensorHandle)stack[0];
      float* data;
      int64_t count;
      aoti_torch_get_data_ptr(x, (void**)&data);
      aoti_torch_get_numel(x, &count);
      for (int64_t i = 0; i < count; ++i) data[i] *= FACTOR;
      aoti_torch_delete_tensor_object(x);
    }
"""
PACKAGE = "import torch\ntorch.ops.load_library({path!r})\nscale = torch.ops.lib_ops.scale.default\n"
CHECK = "import installed, torch\ninstalled.scale(x := torch.ones(2))\nprint(x.tolist())\nassert x.sum() == 4\n"


def _install(host):
    """Build the whole extension as an earlier, wrong release, in a package that binds its operator on import."""
    library = Path("site/lib_ops.so").resolve()
    library.parent.mkdir()
    includes = [f"-I{path}" for path in (host / "ext/include", *cpp_extension.include_paths())]
    libraries = [f"-L{cpp_extension.library_paths()[0]}", "-ltorch_cpu"]
    command = ["c++", "-std=c++20", "-shared", "-fPIC", "-DFACTOR=7", *includes, *host.glob("ext/csrc/*.cpp")]
    subprocess.run([*command, *libraries, "-o", library], check=True)
    return write("site", {"installed.py": PACKAGE.format(path=str(library))}).resolve()


def test_one_file_of_an_extension_is_compiled_alone_whether_or_not_it_is_installed(tmp_path):
    files = {"ext/csrc/bindings.cpp": BINDINGS, "ext/csrc/scale.cpp": SCALE, "check.py": CHECK}
    files["ext/csrc/other.cpp"] = "#include <cstdint>\nvoid other(uint64_t*, uint64_t, uint64_t) {}\n"
    files["ext/include/factor.h"] = "#ifndef FACTOR\n#define FACTOR BASE\n#endif\n"
    files["ext/CMakeLists.txt"] = 'set(CMAKE_CXX_STANDARD 20)\nset(FLAGS "-DBASE=2" "-DUNUSED")\n'
    canonical = repository(tmp_path / "canonical", files)
    host = clone(canonical, tmp_path / "host", upstream=canonical)
    assert "Its operators are: scale." in ako("init", "t", "--from", "host/ext/csrc/scale.cpp:scal", status=2).err
    assert "guessed from ext/CMakeLists.txt" in ako("init", "t", "--from", "host/ext/csrc/scale.cpp:scale").text
    settings = yaml.safe_load(Path("t/ako.yaml").read_text())
    assert settings["mutates"] == ["x"] and settings["host"]["extension"]["bindings"] == ["ext/csrc/bindings.cpp"]
    assert [flag for flag in settings["host"]["extension"]["flags"] if flag.startswith("-D")] == ["-DBASE=2"]
    edit("t/harness.py", "# FILL IN", "#")
    configure("t", cases=[{"rows": 4, "hidden": 8, "dtype": "float32"}], vary=None, views=False)
    edit("t/solution/scale.cpp", "i < count", "i + 1 < count")
    assert ako("bench", "t", "--json", status=1).check == "tolerance"

    site = _install(host)
    edit(
        "t/harness.py",
        "import torch\n",
        f"import sys\nimport torch\nsys.path.append({str(site)!r})\nimport installed\n",
    )
    edit("t/harness.py", "torch.ops.lib_ops.scale(", "installed.scale(")
    assert ako("bench", "t", "--json", status=1).check == "tolerance"
    edit("t/solution/scale.cpp", "i + 1 < count", "i != count")
    ako("port", "t", "--accept", "same")
    configure("t", validate={"tests": [f"PYTHONPATH=$PYTHONPATH:{site} {sys.executable} check.py"]})
    assert ako("validate", "t", "--json").gates["tests"] == "passed"  # the installed build would fail it
