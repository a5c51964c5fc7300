import pytest
import yaml
from integration.stages.test_port_tests import PLACE, pytest_in
from world import ROOT, ako, commit, configure, edit, write


@pytest.mark.parametrize(
    ("name", "fault", "variants"),
    [
        ("fused_add_rmsnorm", ("tl.rsqrt(", "1.1 * tl.rsqrt("), [{}]),
        ("per_token_group_quant", ("(1 / scale)", "(0.8 / scale)"), [{}, {"layout": "ue8m0", "to": "int8"}]),
    ],
)
def test_triton_kernels_that_write_their_arguments(host, name, fault, variants):
    folder = ROOT / "templates/tasks" / name
    settings = yaml.safe_load((folder / "ako.yaml").read_text())
    write(
        host.task,
        {file: (folder / file).read_text() for file in ("harness.py", "input/kernel.py", "solution/kernel.py")},
    )
    commit(host.path, {host.PLACE: (folder / "input/kernel.py").read_text()})
    configure(
        host.task,
        cases=[settings["cases"][0] | variant for variant in variants],
        **{key: settings.get(key) for key in ("entry", "reference", "vary", "mutates", "fixed", "tolerance")},
    )
    ako("port", host.task, "--with-tests", PLACE)
    everything = pytest_in(host)
    assert list(everything) == ["passed"] and everything["passed"] > 20
    edit(host.kernel, *fault)
    assert pytest_in(host, CI="true") == {"failed": len(variants)}
