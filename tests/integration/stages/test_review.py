import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from world import ako, clone, commit, configure, edit, git, repository, write

from ako.git.repo import Repo
from ako.stages.review.changes import Changes

KERNEL = """
import torch
import triton
import triton.language as tl


@triton.jit
def NAME_kernel(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)


def NAME(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    NAME_kernel[(triton.cdiv(x.numel(), 256),)](x, out, x.numel(), 256)
    return out
"""
LAYER = "from lib.right import right\n\n\ndef layer(x):\n    return right(x)\n"
CALLS = """
import torch
from lib import layer, wrong

layer.layer(torch.randn(4, 8))
wrong.wrong(torch.randn(4, 8))
"""
CHANGES = {
    "right": ("2 * tl.load(x + at, at < n)", "tl.load(x + at, at < n) * 2"),
    "wrong": ("2 * tl.load(x + at, at < n)", "2 * tl.minimum(tl.load(x + at, at < n), 50)"),
    "idle": ("2 * ", "3 * "),
}


@pytest.fixture
def branch():
    tree = {f"lib/{name}.py": KERNEL.replace("NAME", name) for name in CHANGES}
    canonical = repository("canonical", tree | {"lib/__init__.py": "", "lib/layer.py": LAYER, "calls.py": CALLS})
    path = clone(canonical, "host", upstream=canonical.resolve())
    git(path, "switch", "--quiet", "--create", "mine")
    edit(path / "lib/right.py", *CHANGES["right"])
    commit(path, {})
    return path


def test_every_changed_kernel_gets_a_verdict_and_the_checkout_stays(branch):
    for name in ("wrong", "idle"):
        edit(branch / f"lib/{name}.py", *CHANGES[name])
    edit(branch / "lib/right.py", "    return out", "    if x.dim() == 5:\n        out += 1\n    return out")
    commit("canonical", {"lib/right.py": "# upstream has moved on\n"})
    before = git(branch, "status", "--porcelain", "--ignored"), git(branch, "diff")
    flags = "--markdown", "../review.md", "--junit", "../review.xml", "--keep", "../tasks", "--json"
    result = ako("review", "--capture", "python calls.py", *flags, cwd=branch, status=1).json
    verdicts = {one["name"]: one["verdict"] for one in result["kernels"]}
    assert verdicts == {"lib/wrong.py:wrong": "wrong", "lib/idle.py": "unchecked", "lib/right.py:right": "untimed"}
    assert (git(branch, "status", "--porcelain", "--ignored"), git(branch, "diff")) == before
    assert "**wrong**" in Path("review.md").read_text() and "right (line 17)" in Path("review.md").read_text()
    assert (
        sum(
            bool(suite.findall(".//failure") + suite.findall(".//error"))
            for suite in ElementTree.parse("review.xml").getroot()
        )
        == 2
    )
    ako("bench", "--replay", 1, result["kernels"][0]["task"], status=1)


def test_a_difference_that_the_command_demands_is_not_called_wrong(branch):
    test = "import torch\nfrom lib.idle import idle\n\nassert idle(torch.ones(4, 8)).sum() == 96\n"
    commit(branch, {"tests/test_fix.py": test, "lib/device_name=H100.json": "{}"})
    edit(branch / "lib/idle.py", *CHANGES["idle"])
    found = ako("review", "--capture", "python tests/test_fix.py", "--json", cwd=branch, status=1).json["kernels"]
    assert [one["verdict"] for one in found] == ["unchecked"] * 3 and "may be a fix" in found[0]["reason"]
    assert found[1]["name"].endswith(".json")


def test_a_branch_without_kernel_changes_passes_and_a_wrong_upstream_does_not(branch):
    commit(branch, {"lib/right.py": KERNEL.replace("NAME", "right") + "# a comment\n"})
    assert ako("review", "--capture", "false", "--json", cwd=branch).json["kernels"] == []
    assert "no commit `nope`" in ako("review", "--capture", "true", "--base", "nope", cwd=branch, status=2).err
    shutil.copytree("canonical", "other")
    ako("review", "--capture", "true", "--upstream", "../other", cwd=branch, status=1)


def test_a_launcher_with_new_parameters_is_judged_through_its_caller(branch):
    edit(branch / "lib/right.py", "def right(x)", "def right(x, unused)")
    edit(branch / "lib/layer.py", "right(x)", "right(x, 1)")
    assert [entry.function for entry in Changes(Repo(branch), "main").entries()] == ["layer"]


def test_a_new_optional_parameter_leaves_a_launcher_comparable(branch):
    edit(branch / "lib/right.py", "def right(x)", "def right(x, scale=1)")
    entries = Changes(Repo(branch), "main").entries()
    assert [(entry.function, entry.added) for entry in entries] == [("layer", ()), ("right", ("scale",))]


def test_a_changed_constant_of_a_kernel_must_be_reached(branch):
    source = KERNEL.replace("NAME", "idle").replace("2 * ", "FACTOR * ")
    commit(branch, {"lib/idle.py": source + "FACTOR = tl.constexpr(2)\nOTHER = 1\n"})
    edit(branch / "lib/idle.py", "(2)\nOTHER = 1", "(3)\nOTHER = 2")
    assert Changes(Repo(branch), "HEAD").to_reach() == {("lib/idle.py", "FACTOR")}


def test_init_takes_a_wrappers_kernels_and_their_baseline_from_a_commit(branch):
    words = "--from", branch / "lib/layer.py:layer"
    assert "--base" in ako("init", "plain", "--from", branch / "lib/right.py:right").text
    ako("init", "t", *words, "--base", "main", "--capture", "python calls.py")
    assert set(yaml.safe_load(Path("t/ako.yaml").read_text())["host"]["files"]) == {"layer.py", "right.py"}
    assert ako("add", branch / "lib/right.py", "t", "--json").json["name"] == "right.py"  # and it changes nothing
    assert Path("t/input/right.py").read_text() == Path("canonical/lib/right.py").read_text()
    assert Path("t/solution/right.py").read_text() == (branch / "lib/right.py").read_text()
    assert ako("validate", "t", "--json").gates["correctness"] == "passed"
    assert "right.py" in ako("report", "t").out
    commit(branch, {"lib/layer.py": "from lib.idle import idle as right\n\n\ndef layer(x):\n    return right(x)\n"})
    edit(branch / "lib/idle.py", *CHANGES["idle"])
    assert "ako add host/lib/idle.py" in ako("validate", "t", status=1).err


def test_a_dropped_optional_parameter_leaves_a_launcher_comparable(branch):
    edit(branch / "lib/right.py", "def right(x)", "def right(x, scale=1)")
    commit(branch, {"lib/right.py": (branch / "lib/right.py").read_text()})
    edit(branch / "lib/right.py", "def right(x, scale=1)", "def right(x)")
    assert [(entry.function, entry.added) for entry in Changes(Repo(branch), "HEAD").entries()] == [("right", ())]


GAIN = "import json, pathlib\nGAIN = json.loads((pathlib.Path(__file__).parent / 'gain.json').read_text())\n"
SCALED = GAIN + KERNEL.replace("NAME", "idle").replace("return out", "return out * GAIN['g']")
OUTER = "\n\ndef outer(x):\n    return idle(x)\n"


@pytest.mark.parametrize(
    ("file", "old", "new", "entry"),
    [
        ("idle.py", "@triton.jit\n", "", "idle"),
        ("idle.py", "def idle_kernel", "def renamed", "idle"),
        (
            "idle.py",
            "    idle_kernel[(triton.cdiv(x.numel(), 256),)](x, out, x.numel(), 256)",
            "    out = x * 2",
            "idle",
        ),
        ("idle.py", OUTER, f"{OUTER}\nGAIN['g'] = 3\n", "idle"),
        ("idle.py", "return idle(x)", "return idle(x.half().float())", "outer"),
        ("gain.json", "1", "2", "idle"),
    ],
)
def test_a_change_around_a_kernel_is_found(branch, file, old, new, entry):
    commit(branch, {"lib/idle.py": SCALED + OUTER, "lib/gain.json": '{"g": 1}'})
    edit(branch / "lib" / file, old, new)
    changes = Changes(Repo(branch), "HEAD")
    assert entry in [one.function for one in changes.entries()] and changes.to_reach()
    assert changes.places == [f"lib/{file}"]


def test_a_task_in_the_checkout_is_left_out_and_a_file_that_does_not_parse_is_not(branch):
    write(branch, {"kept/t/ako.yaml": "", "kept/t/input/k.py": KERNEL, "lib/idle.py": KERNEL + "("})
    changes = Changes(Repo(branch), "HEAD")
    assert changes.places == changes.invalid == ["lib/idle.py"]


def test_a_command_that_only_the_branch_breaks_is_wrong(branch):
    edit(branch / "lib/right.py", "def right_kernel", "def renamed")
    found = ako("review", "--capture", "python calls.py", "--json", cwd=branch, status=1).json
    assert found["command_failed"] and ("the command", "wrong") in [(k["name"], k["verdict"]) for k in found["kernels"]]


def test_files_that_init_and_add_take_have_the_bases_version(branch):
    commit(branch, {"lib/idle.py": SCALED, "lib/gain.json": "old", "lib/other.json": "old"})
    write(branch, {"lib/gain.json": "new", "lib/other.json": "new"})
    ako("init", "t", "--from", branch / "lib/idle.py:idle", "--base", "HEAD")
    configure("t", cases=[{"rows": 1}], vary=None)
    ako("add", branch / "lib/other.json", "t")
    for name in ("gain.json", "other.json"):
        assert [Path("t", side, name).read_text() for side in ("input", "solution")] == ["old", "new"]


def test_two_stages_that_changed_together_are_unchecked_and_not_wrong():
    both = "".join(KERNEL.replace("NAME", name) for name in ("first", "second"))
    both += "\n\ndef layer(x):\n    return second(first(x))\n"
    calls = "import torch\nfrom lib.both import layer\nassert layer(torch.ones(4, 8)).mean() == 4\n"
    canonical = repository("canonical", {"lib/__init__.py": "", "lib/both.py": both, "calls.py": calls})
    path = clone(canonical, "host", upstream=canonical.resolve())
    write(path, {"lib/both.py": both.replace("2 * ", "4 * ", 1).replace("2 * ", "1 * ", 1)})
    result = ako("review", "--capture", "python calls.py", "--json", cwd=path, status=1).json
    assert [one["verdict"] for one in result["kernels"]] == ["unchecked", "unchecked"]


def test_a_launcher_is_judged_on_its_own_calls_and_one_without_any_is_unchecked():
    source = KERNEL.replace("NAME", "twice").replace("(x, out, n, BLOCK", "(x, out, n, scale, BLOCK")
    source = (
        source.replace("2 * ", "scale * ").replace("(x):", "(x, *, scale):").replace("(), 256)\n", "(), scale, 256)\n")
    )
    source += "\n\ndef rows(x):\n    return twice(x.view(-1, 8), scale=2)\n"
    source += "\n\ndef in_place(x):\n    twice_kernel[(1,)](x, x, 8, 3, 8)\n"
    calls = "import torch\nfrom lib.k import *\nrows(torch.randn(1, 8))\ntwice(torch.randn(1, 8), scale=3)\n"
    canonical = repository("canonical", {"lib/__init__.py": "", "lib/k.py": source, "calls.py": calls})
    path = clone(canonical, "host", upstream=canonical.resolve())
    write(path, {"lib/k.py": source.replace("scale * ", "2 * ").replace("x.view", "x.reshape")})
    result = ako("review", "--capture", "python calls.py", "--json", cwd=path, status=1).json
    assert [(one["name"], one["verdict"], one["kernels"]) for one in result["kernels"]] == [
        ("lib/k.py:twice", "wrong", ["twice_kernel"]),
        ("lib/k.py", "unchecked", ["in_place"]),
        ("lib/k.py:rows", "untimed", ["twice_kernel"]),
    ]


def test_a_changed_method_is_judged_though_it_uses_nothing_that_changed(branch):
    operator = "\n\nclass Op:\n    def run(self, x):\n        return idle(x)\n\n    def other(self): ...\n"
    commit(branch, {"lib/idle.py": KERNEL.replace("NAME", "idle") + operator})
    edit(branch / "lib/idle.py", "return idle(x)", "return idle(x=x)")
    assert [entry.function for entry in Changes(Repo(branch), "HEAD").entries()] == ["Op.run"]


def test_a_method_is_judged_through_the_methods_that_call_it(branch):
    module = "\n\nclass Op:\n    def flat(self, x): return x\n\n    def forward(self, x): return idle(self.flat(x))\n"
    commit(branch, {"lib/idle.py": KERNEL.replace("NAME", "idle") + module})
    edit(branch / "lib/idle.py", "return x\n", "return x[:]\n")
    assert [entry.function for entry in Changes(Repo(branch), "HEAD").entries()] == ["Op.flat", "Op.forward"]


def test_init_takes_the_bases_version_of_a_file_that_the_branch_deleted(branch):
    (branch / "lib/right.py").unlink()
    write(branch, {"lib/layer.py": "def layer(x):\n    return 2 * x\n"})
    ako("init", "t", "--from", branch / "lib/layer.py:layer", "--base", "main")
    assert Path("t/input/right.py").exists() and not Path("t/solution/right.py").exists()
