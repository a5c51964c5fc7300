import ast
import math
import random
import textwrap
from unittest.mock import Mock

import pytest
import torch
import triton
from world import ROOT

from ako.common.errors import SetupError
from ako.common.records.tuning import holds
from ako.worker.tuning import optimiser, rewrite, table
from ako.worker.tuning.findings import Findings, Kernel, Tensor

KERNEL = Kernel("kernel", ["x_ptr", "n", "BLOCK", "EVEN"], {"EVEN": False})
CALLS = {(0, ""): {"x": Tensor((38, 4096))}, (0, "rows"): {"x": Tensor((76, 4096))}}


def prepared(body, names, head="import torch\nimport triton\n", calls=CALLS, configs=None, signature="x", newline="\n"):
    text = f"{head}\n\ndef run({signature}):\n{textwrap.indent(textwrap.dedent(body).strip(), '    ')}\n"
    lines = list(enumerate(text.splitlines(), 1))
    found = Findings(
        {("k.py", n): calls for n, line in lines if line.startswith("def run")},
        {("k.py", n): KERNEL for n, line in lines if "kernel[" in line},
        {("k.py", "kernel"): configs} if configs else {},
        {("k.py", n) for n, line in lines if "# never" not in line},
    )
    data = rewrite.prepare({"k.py": text.replace("\n", newline).encode()}, found, names, {})["k.py"]
    ast.parse(data)
    return data.decode()


@pytest.mark.parametrize(
    ("body", "name", "expected"),
    [
        ("kernel[g](x, 1, BLOCK=64)", "BLOCK", 'BLOCK=tuned.get("BLOCK", 64))'),
        ("kernel[g](x, 'é', 64)", "BLOCK", "'é', tuned.get(\"BLOCK\", 64))"),
        ("size = 64\nkernel[(n // size,)](x, 1, BLOCK=size)", "BLOCK", 'size = tuned.get("BLOCK", 64)'),
        ("B, w = pick(x)  # why\nkernel[g](x)", "B", '# why\n    B = tuned.get("B", B)\n'),
        ("B = 8\nB = min(B, 4)", "B", 'B = tuned.get("B", 8)\n    B = min(B, 4)'),
        ("kernel[g](x, (1 + 2))", "num_warps", '(1 + 2), num_warps=tuned.get("num_warps", 4))'),
        ("kernel[g](\n    x,\n    1,\n)", "EVEN", '1,\n        EVEN=tuned.get("EVEN", False),\n    )'),
        ("more = dict(BLOCK=8)\nkernel[g](x, **more)", "BLOCK", 'dict(BLOCK=tuned.get("BLOCK", 8))'),
        ("kernel[g](x)", "kernel.num_stages", 'num_stages=tuned.get("kernel.num_stages", 3)'),
    ],
)
def test_a_parameter_is_read_from_the_table_where_it_was_set(body, name, expected):
    source = prepared(body, [name])
    assert expected in source
    assert "tuned = _tuned(x.device, *map(triton.next_power_of_2, x.shape[:1]), *x.shape[1:], x.dtype)" in source


def test_a_branch_that_no_case_ran_keeps_its_value():
    source = prepared("B = 64\nif x.requires_grad:\n    B = 1  # never", ["B"])
    assert 'B = tuned.get("B", 64)' in source and "B = 1  # never" in source


@pytest.mark.parametrize(
    ("body", "names", "head", "said"),
    [
        ("count(B)", ["B"], "B = 2\n\n\ndef count(n):\n    return n // B\n", "Both run and count use `B`"),
        ("kernel[g](x, **more)", ["num_warps"], "", "may get `num_warps` from"),
        ("b = 1\nkernel[g](x, BLOCK=b, EVEN=b)", ["BLOCK", "EVEN"], "", "are one variable"),
        ("go = other[g]\ngo(x)", ["num_warps"], "", "finds no place"),
    ],
)
def test_what_cannot_be_rewritten_safely_is_refused(body, names, head, said):
    with pytest.raises(SetupError, match=said):
        prepared(body, names, head)


def test_the_table_comes_before_a_call_on_import():
    text = b"def run(x):\n    B = 1\n\n\nrun(0)\n"
    found = Findings({("k.py", 1): CALLS}, lines={("k.py", 2)})
    assert rewrite.prepare({"k.py": text}, found, ["B"], {})["k.py"].endswith(b"{})\n\n\nrun(0)\n")


def test_line_ends_a_byte_order_mark_and_the_docstring_stay():
    source = prepared('"""Text."""\nB = 1', ["B"], head='\ufeff"""Head."""\n\nimport os\n', newline="\r\n")
    assert source.startswith('\ufeff"""Head."""\r\n\r\nimport functools') and '"""Text."""\r\n    tuned = ' in source
    assert source.count("\n") == source.count("\r\n") and "import torch" in source


def test_the_shape_has_only_what_tells_calls_apart():
    call = {"a": Tensor((9, 64)), "b": Tensor((64, 32)), "s": Tensor((9,)), "flag": True, "bias": Tensor((7,))}
    calls = {(0, ""): call, (1, ""): call | {"flag": False}}
    source = prepared("B = 1", ["B"], calls=calls, signature="a, b, s, flag, bias=None")
    assert "_tuned(a.device, *a.shape, *b.shape[1:], flag, a.dtype)" in source


def test_autotune_is_taken_off_and_every_launch_gets_its_parameters():
    head = "import triton\n\n\n@triton.autotune(\n    CONFIGS, key=[]\n)\n@triton.jit\ndef kernel(): ...\n"
    head += "\n\ndef unreached(x):\n    kernel[g](x)\n"
    source = prepared("kernel[g](x)", [], head, configs=[{"BLOCK": 8, "num_ctas": 1}, {"BLOCK": 16, "num_ctas": 1}])
    assert "autotune" not in source and "\n\n@triton.jit" in source
    assert "kernel[g](x, BLOCK=8)" in source and 'kernel[g](x, BLOCK=tuned.get("BLOCK", 8))' in source
    with pytest.raises(SetupError, match="pre_hook"):
        prepared("kernel[g](x)", [], head, configs=[{"pre_hook": print}])
    with pytest.raises(SetupError, match="used other than by a launch"):
        prepared("kernel[g](x)\nalias = kernel", [], head, configs=[{"BLOCK": 8}])


def test_any_table_reads_back_as_it_was_written():
    chance, source = random.Random(0), prepared("B = 1", ["B"]).encode()
    values = [0, 128, True, None, 0.5, 'a "word"', "é\\"]
    for _ in range(100):
        entries = {
            tuple(chance.choices(values, k=chance.randrange(4))): {
                f"NAME_{n}": chance.choice(values) for n in range(chance.randrange(1, 14))
            }
            for _ in range(chance.randrange(1, 4))
        }
        source = table.written(source, {(9, 0): entries})
        assert ast.literal_eval(ast.parse(source).body[-2].value) == {(9, 0): entries}
        assert max(map(len, source.decode().splitlines())) <= 120


def test_constraints_take_dotted_names_and_a_few_functions():
    assert holds("k.num_warps * 32 <= min(BLOCK, cdiv(n, 3))", {"k.num_warps": 2, "BLOCK": 64, "n": 190})
    assert not holds("layout in ('row',) and not PDL", {"layout": "row", "PDL": True})


def test_a_vast_space_that_constraints_make_small_is_listed_whole():
    axes = [[{name: value} for value in range(10)] for name in "abcdefgh"]
    assert len(optimiser.candidates(axes, lambda config: sum(config.values()) <= 2)) == math.comb(10, 2)
    sample = optimiser.candidates(axes, lambda config: True)
    assert len(sample) == 100_000 and {config["a"] for config in sample} == set(range(10))


def test_the_optimiser_finds_the_floor_of_a_valley_in_a_few_steps():
    axes = [[{name: 2**power} for power in range(8)] for name in "abcd"]
    configs = optimiser.candidates(axes, lambda config: config["a"] <= 64)

    def cost(config):
        a, b, c, _ = map(math.log2, config.values())
        return None if a + b > 11 else 1 + 0.1 * ((a + b - 9) ** 2 + (a - 5) ** 2 + abs(c - 2))

    for seed in range(3):
        search, times = optimiser.Optimiser(configs, seed), {}
        for _ in range(10):
            batch = search.propose(times, 8)
            assert len({*batch, *times}) == len(times) + 8
            times |= {index: cost(configs[index]) for index in batch}
        assert min(filter(None, times.values())) == 1


def test_a_key_leaves_out_the_size_of_a_pool():
    calls = {
        (0, note): {"pool": Tensor((2, 5000, 128), 1), "x": Tensor((rows, 4096))}
        for note, rows in (("", 38), ("rows", 76))
    }
    source = prepared("kernel[g](x, 1, BLOCK=64)", ["BLOCK"], calls=calls, signature="pool, x")
    key = source.partition("tuned = _tuned(")[2].partition("\n    kernel[")[0]

    def shape(pages):
        names = {"pool": torch.empty(2, pages, 128), "x": torch.empty(38, 4096), "triton": triton}
        return eval(f"({key}", names)

    assert shape(5000) == shape(70_000) and {64, 4096, 128} <= set(shape(5000))


def test_a_table_by_compute_capability_keeps_serving_beside_entries_by_model():
    old = (ROOT / "tests/fixtures/tuned_by_capability.py").read_text()
    found = Findings({("k.py", 6): CALLS}, {}, {}, {("k.py", line) for line in range(20)})
    data = rewrite.prepare({"k.py": old.encode()}, found, ["BLOCK"], {})["k.py"]
    data = table.written(data, {(9, 0): {(1,): {"BLOCK": 1}, (2,): {"BLOCK": 2}}, "H200": {(2,): {"BLOCK": 3}}})
    exec(data, module := {})
    module["torch"], device = Mock(), torch.device("cuda")
    module["torch"].cuda.get_device_capability.return_value = (9, 0)

    def blocks(gpu):
        module["torch"].cuda.get_device_properties.return_value.name = gpu
        return [module["_tuned"].__wrapped__(device, size).get("BLOCK") for size in (1, 2, 3)]

    assert (blocks("H100"), blocks("H200")) == ([1, 2, None], [1, 3, None])
