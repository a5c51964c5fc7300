"""A torch or Triton that lacks one of the private APIs."""

import os
import sys
from pathlib import Path

import pytest
from integration.worker.test_interpreter import HARNESS, KERNEL
from world import ako, plain_task, write

from ako.runner import instrumented

# Renames a function in the module's source as it is loaded, so that the library itself still works.
RENAMING = """
    from importlib.machinery import SourceFileLoader

    get_code = SourceFileLoader.get_code

    def renamed(loader, name):
        if name != "triton.runtime.interpreter":
            return get_code(loader, name)
        return compile(loader.get_data(loader.path).replace(b"_implicit_cvt", b"_converted"), loader.path, "exec")

    SourceFileLoader.get_code = renamed
"""


@pytest.fixture
def changed_triton(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(write(tmp_path / "site", {"sitecustomize.py": RENAMING})), prepend=os.pathsep)


def test_here_every_probe_passes():
    assert ako("preflight", plain_task("t"), "--json").json["machine"]["unsupported"] == []


def test_it_is_named_by_preflight_and_stops_only_the_tasks_that_need_it(changed_triton):
    problems = ako("preflight", plain_task("t"), "--json").json["machine"]["unsupported"]
    assert "triton.interpreter" in [problem["id"] for problem in problems]
    assert ako("bench", "t", "--json").json["cases"][0]["correct"]
    kernel = KERNEL.format(body="tl.store(out_ptr + at, x + x)", dtype="bfloat16")
    task = plain_task("u", "def double(x): return x * 2", kernel, HARNESS)
    assert ako("bench", task, "--json", status=1).missing == {("unsupported_api", "environment")}


def test_a_users_program_goes_on(changed_triton):
    done = instrumented.run(
        [sys.executable, "-c", "import triton; print('ran')"], Path.cwd(), sys.executable, 100, ["coverage"]
    )
    assert (done.status, done.output) == (0, "ran\n") and "triton.interpreter" in done.unsupported[0]
