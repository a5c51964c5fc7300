"""Each side is an overlay on the host."""

import os

import pytest
from world import HARNESS, ako, commit, configure, git, write

CUSTOM_OP = """
import torch
from lib.settings import FACTOR

@torch.library.custom_op("lib::double", mutates_args=())
def _double(x: torch.Tensor) -> torch.Tensor:
    return x * FACTOR

@torch.library.register_fake("lib::double", allow_override=False)
def _(x):
    return torch.empty_like(x)

def double(x):
    return torch.ops.lib.double(x)
"""
LIBRARY_OP = """
import torch
from ..settings import FACTOR

LIBRARY = torch.library.Library("lib", "DEF")

def _double(x):
    return x * FACTOR

if not hasattr(torch.ops.lib, "double"):
    LIBRARY.define("double(Tensor x) -> Tensor")
    LIBRARY.impl("double", _double, "CPU")
    torch.library.register_fake("lib::double", torch.empty_like, lib=LIBRARY)

def double(x):
    return torch.ops.lib.double.default(x)
"""


@pytest.mark.parametrize("source", [CUSTOM_OP, LIBRARY_OP], ids=["custom_op", "Library"])
def test_each_side_runs_its_own_operator(host, source):
    commit(host.path, {"python/lib/settings.py": "FACTOR = 2\n"})
    write(host.task, {"input/kernel.py": source, "solution/kernel.py": source.replace("x * FACTOR", "FACTOR * x")})
    ako("bench", host.task)
    write(host.task, {"solution/kernel.py": source.replace("x * FACTOR", "x * FACTOR + 1")})
    assert ako("bench", host.task, "--json", status=1).check == "tolerance"
    assert git(host.path, "status", "--porcelain", "--ignored") == ""


def test_a_harness_entry_sees_each_side_and_not_an_installed_copy(host, tmp_path):
    installed = write(tmp_path / "site", {"lib/__init__.py": "raise RuntimeError('the installed copy')"})
    call = "def call(x):\n    from lib.ops.kernel import double\n    return double(x)\n"
    write(host.task, {"harness.py": HARNESS + call})
    configure(host.task, entry="harness.py:call")
    path = f"{installed}{os.pathsep}{os.environ['PYTHONPATH']}"
    assert ako("bench", host.task, "--json", PYTHONPATH=path, AKO_NO_SERVER="1").json["verdict"] == "faster"


def test_arguments_are_made_of_each_sides_own_classes(host):
    kinds = """
        import dataclasses, enum
        Mode = enum.Enum("Mode", "ON")
        @dataclasses.dataclass
        class Box:
            x: object
    """
    commit(host.path, {"python/lib/kinds.py": kinds})
    source = """
        from lib.kinds import *
        def double(box, mode):
            assert type(box) is Box and mode is Mode.ON
            return Box(box.x * 2)
    """
    harness = """
        import torch
        from lib.kinds import *
        def make_inputs(device, rows):
            return Box(torch.randn(rows)), Mode.ON
    """
    write(
        host.task,
        {"harness.py": harness, "input/kernel.py": source, "solution/kernel.py": source.replace("* 2", "+ box.x")},
    )
    ako("bench", host.task)
    write(host.task, {"solution/kernel.py": source.replace("* 2", "* 3")})
    assert "the result.x" in ako("bench", host.task, status=1).text


def test_a_file_without_a_place_in_the_host_is_not_run(host):
    write(host.task, {"solution/helper.py": "TWO = 2\n", "solution/kernel.py": "from helper import TWO\n"})
    assert "ako add" in ako("bench", host.task, status=1).text


def test_a_sides_settings_stay_its_own(host):
    host.solution.write_text(host.solution.read_text() + "torch.set_default_dtype(torch.float64)\n")
    write(
        host.task, {"harness.py": HARNESS.replace("    return", "    assert torch.ones(1).itemsize == 4\n    return")}
    )
    assert ako("bench", host.task, "--json", status=1).check == "global state"
    configure(host.task, waive=["global state"])
    assert ako("bench", host.task, "--json").json["findings"] == []


def test_a_cache_that_is_keyed_by_the_hosts_sources_gets_a_key_for_each_side(host):
    cached = """
        import hashlib, os, pathlib

        def double(x):
            key = hashlib.sha256(pathlib.Path(__file__).read_bytes()).hexdigest()
            if not (compiled := pathlib.Path(os.environ["KERNEL_CACHE"], key)).exists():
                compiled.write_text("2")
            return x * int(compiled.read_text())
    """
    commit(host.path, {host.PLACE: cached})
    write(host.task, {"input/kernel.py": cached, "solution/kernel.py": cached.replace('"2"', '"3"')})
    assert ako("bench", host.task, "--json", status=1, KERNEL_CACHE=os.getcwd()).check == "tolerance"
