import pytest

from ako.common.source.project import Project

KERNELS = """
import triton

@triton.jit
def helper(x): ...

@triton.jit
def kernel(x):
    helper(x)

tuned = triton.autotune([], [])(kernel)

def launch(x):
    tuned[(1,)](x)
"""


def project(**sources):
    tree = {"lib/ops/kernels.py": KERNELS, "lib/ops/__init__.py": "from .kernels import *"}
    tree |= {f"lib/{name}.py": text for name, text in sources.items()}
    return Project(lambda file: tree[file[4:]].encode() if file[4:] in tree else None, ["src"])


@pytest.mark.parametrize(
    "wrapper",
    [
        "from lib.ops.kernels import launch\ndef f(x): return launch(x)",
        "from .ops import launch as go\ndef f(x): return go(x)",
        "import lib.ops\ndef f(x): return lib.ops.launch(x)",
        "from lib.ops import kernels as k\ndef f(x): return k.launch(x)",
        "def f(x):\n    from lib.ops import launch\n    return launch(x)",
        "try:\n    from lib.ops import *\nexcept ImportError:\n    pass\nclass f:\n    def forward(s, x): launch(x)",
    ],
)
def test_a_wrapper_is_followed_to_its_kernels(wrapper):
    found = project(layer=wrapper)
    kernels = {name for _, name in filter(found.is_kernel, found.reached(("src/lib/layer.py", "f")))}
    assert kernels == {"tuned", "kernel", "helper"}


def test_circular_imports_and_broken_files_end_the_search():
    found = project(a="from lib.b import g\ndef f(): g()", b="from lib.a import g\nfrom lib.c import *", c="def (")
    assert found.reached(("src/lib/a.py", "f")) == {("src/lib/a.py", "f")}


def test_comments_and_docstrings_are_no_change():
    found = project(a="def f(x):\n    return x", b="def f( x ):\n    'Doc.'\n    return x  # so", c="def f(x): -x")
    first, second, third = (found.code((f"src/lib/{name}.py", "f")) for name in "abc")
    assert first == second != third


@pytest.mark.parametrize("source", ["from lib.WORD import g\ndef f(): g()", "if WORD:\n    f = 1"])
def test_another_import_or_condition_is_a_change(source):
    found = project(a=source.replace("WORD", "one"), b=source.replace("WORD", "two"))
    assert found.code(("src/lib/a.py", "f")) != found.code(("src/lib/b.py", "f"))


@pytest.mark.parametrize(
    ("function", "is_used"),
    [
        ("def f(launch): return launch", False),
        ("def f(x):\n    launch = x\n    return launch.y", False),
        ("def f(x: launch) -> launch: ...", False),
        ("def f(x, launch=launch): return launch(x)", True),
        ("def f(x):\n    global launch\n    launch = launch(x)", True),
        ("class f:\n    def a(s, launch): ...\n    def b(s): launch(1)", True),
    ],
)
def test_local_names_and_annotations_are_no_use_of_a_launcher(function, is_used):
    found = project(layer=f"from lib.ops import launch\n{function}")
    assert found.uses(("src/lib/layer.py", "f")) == ({("src/lib/ops/kernels.py", "launch")} if is_used else set())


@pytest.mark.parametrize(
    "registration",
    [
        "@custom_op('a::op', mutates_args=())\ndef g(x): ...\ng.register_autograd(back, setup_context=setup)",
        "def g(x): ...\nlib.impl('op', g, 'CUDA')\nregister_autograd('a::op', back, setup_context=setup)",
        "def g(x): ...\ndirect_register_custom_op(op_name='op', op_func=g, fake_impl=f)\n"
        "register_autograd('a::op', back, setup_context=setup)",
    ],
)
def test_an_operator_is_followed_to_its_kernel_and_its_backward_pass(registration):
    source = f"def f(x): return torch.ops.a.op.default(x)\ndef back(): ...\ndef setup(): ...\n{registration}"
    found, file = project(layer=source), "src/lib/layer.py"
    assert found.uses((file, "f")) == {(file, "g")} and found.uses((file, "g")) == {(file, "back"), (file, "setup")}
    assert project(layer=source.rpartition("\n")[0]).code((file, "g")) != found.code((file, "g"))
