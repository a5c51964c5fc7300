import pytest
import yaml
from integration.stages.test_port_tests import PLACE, pytest_in
from world import ROOT, ako, commit, configure, edit, write


@pytest.mark.parametrize(
    ("name", "fault", "flags"),
    [
        ("fused_add_rmsnorm", ("tl.rsqrt(", "1.1 * tl.rsqrt("), []),
        ("per_token_group_quant", ("(1 / scale)", "(0.8 / scale)"), ["--accept", "unchecked"]),  # one layout
    ],
)
def test_triton_kernels_that_write_their_arguments(host, name, fault, flags):
    folder = ROOT / "templates/tasks" / name
    settings = yaml.safe_load((folder / "ako.yaml").read_text())
    write(
        host.task,
        {file: (folder / file).read_text() for file in ("harness.py", "input/kernel.py", "solution/kernel.py")},
    )
    commit(host.path, {host.PLACE: (folder / "input/kernel.py").read_text()})
    configure(
        host.task,
        cases=settings["cases"][:1],
        **{key: settings.get(key) for key in ("entry", "reference", "vary", "mutates", "fixed", "tolerance")},
    )
    ako("port", host.task, "--with-tests", PLACE, *flags)
    everything = pytest_in(host)
    assert list(everything) == ["passed"] and everything["passed"] > 20
    edit(host.kernel, *fault)
    assert pytest_in(host, CI="true") == {"failed": 1}
