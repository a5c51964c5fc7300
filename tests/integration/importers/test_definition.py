"""FlashInfer-Bench and SOL-ExecBench definitions, with their workloads and solutions."""

import copy
import json
import random
from pathlib import Path

import pytest
import yaml
from world import ako, edit, write

from ako import importers
from ako.common.errors import SetupError

MATRIX = {"shape": ["rows", "width"], "dtype": "float32"}
DEFINITION = {
    "name": "scale_w8",
    "op_type": "elementwise",
    "axes": {"rows": {"type": "var"}, "width": {"type": "const", "value": 8}},
    "inputs": {"x": MATRIX, "factor": {"shape": None, "dtype": "float32"}},
    "outputs": {"scaled": MATRIX, "sums": {"shape": ["rows"], "dtype": "float32"}},
    "reference": "def run(x, factor):\n    return x * factor, x.sum(1)\n",
}
PASSING = "def go(x, factor, scaled, sums):\n    scaled.copy_(x * factor)\n    sums.copy_(x.sum(1))\n"


def _workload(rows, **inputs):
    given = {"x": {"type": "random"}, "factor": {"type": "scalar", "value": 0.5}, **inputs}
    return {"uuid": f"u{rows}", "axes": {"rows": rows}, "inputs": given}


def _solution(sources, entry, **spec):
    listed = [{"path": path, "content": text} for path, text in sources.items()]
    return {"name": "s", "definition": "scale_w8", "spec": {"entry_point": entry, **spec}, "sources": listed}


def _folder(definition=DEFINITION, workloads=(_workload(3), _workload(20)), solution=None):  # noqa: B008
    """SOL-ExecBench's form."""
    files = {"definition.json": json.dumps(definition), "workload.jsonl": "\n".join(map(json.dumps, workloads))}
    return write("problem", files | ({"solution_x.json": json.dumps(solution)} if solution else {}))


def _trace_set(solution, workloads=(_workload(3), _workload(20))):  # noqa: B008
    """FlashInfer-Bench's form."""
    traces = [{"definition": "scale_w8", "workload": workload, "solution": None} for workload in workloads]
    files = {
        "definitions/ew/scale_w8.json": json.dumps(DEFINITION),
        "workloads/ew/scale_w8.jsonl": "\n".join(map(json.dumps, traces)),
        "solutions/me/ew/s.json": json.dumps(solution),
    }
    return write("set", files)


def test_files_that_a_formatter_or_pandas_rewrote_mean_the_same():
    clean = importers.read(folder := _folder())
    rewritten = json.dumps(DEFINITION, sort_keys=True, indent=1).replace(": 8", ": 8.0").replace("\n", "\r\n")
    (folder / "definition.json").write_bytes(rewritten.encode("utf-8-sig"))
    edit(folder / "workload.jsonl", '"rows": 20', '"rows": 20.0')
    assert importers.read(folder).tree("t") == clean.tree("t")


def test_a_trace_set_with_a_solution_that_fills_its_outputs():
    _trace_set(_solution({"pkg/main.py": "from .work import go\n", "pkg/work.py": PASSING}, "pkg/main.py::go"))
    assert "The solution is set/solutions/me/ew/s.json." in ako("init", "t", "--import", "set").out
    found = ako("bench", "t", "--json").json
    assert [case["case"] for case in found["cases"]] == [{"rows": 3, "factor": 0.5}, {"rows": 20, "factor": 0.5}]
    assert all(case["correct"] for case in found["cases"]) and found["findings"] == found["skipped"] == []
    edit("t/solution/sources/pkg/work.py", "sums.copy_(x.sum(1))", "sums[:3].copy_(x[:3].sum(1))")
    assert "sums" in ako("bench", "t", "--json", status=1).json["failure"]["message"]


def test_a_solution_may_assume_contiguous_inputs_until_the_task_says_otherwise():
    code = "def run(x, factor):\n    return (x.view(-1) * factor).view(x.shape), x.sum(1)\n"
    solution = _solution({"k.py": code}, "k.py::run", languages=["pytorch"], destination_passing_style=False)
    ako("init", "t", "--import", _folder(solution=solution) / "solution_x.json")
    ako("bench", "t")
    edit("t/ako.yaml", "views: false", "views: true")
    assert ako("bench", "t", "--json", status=1).json["verdict"] == "wrong"


def test_a_cpp_solution_is_built():
    code = """
        #include <tvm/ffi/container/tensor.h>
        #include <tvm/ffi/function.h>
        using tvm::ffi::TensorView;
        void go(TensorView x, double factor, TensorView scaled, TensorView sums) {
          float *in = (float*)x.data_ptr(), *out = (float*)scaled.data_ptr(), *sum = (float*)sums.data_ptr();
          for (int64_t i = 0; i < x.numel(); ++i)
            out[i] = in[i] * factor, sum[i / 8] = (i % 8 ? sum[i / 8] : 0) + in[i];
        }
        TVM_FFI_DLL_EXPORT_TYPED_FUNC(go, go);
    """
    ako("init", "t", "--import", _trace_set(_solution({"k.cpp": code}, "k.cpp::go", language="cpp")))
    found = ako("bench", "t", "--json").json
    assert all(case["correct"] for case in found["cases"]) and found["unreached"] == []


@pytest.mark.parametrize(
    ("returned", "status", "said"),
    [
        ("(x * factor).T.contiguous().T, x.sum().item()", 0, ""),
        (
            "x.double() * factor, x.sum()",
            2,
            "run returns scaled as torch.float64, and the definition has torch.float32",
        ),
        ("x * factor, x.sum(), x", 2, "run returns 3 outputs, and the definition has 2"),
    ],
)
def test_outputs_are_what_the_definition_declares(returned, status, said):
    outputs = {"scaled": MATRIX, "sums": {"shape": None, "dtype": "float32"}}
    definition = DEFINITION | {"outputs": outputs, "reference": f"def run(x, factor):\n    return {returned}\n"}
    solution = _solution({"k.py": PASSING.replace("sum(1)", "sum()")}, "k.py::go") | {"definition": "another"}
    path = _folder(definition, solution=solution) / "solution_x.json"
    assert "is for another" in ako("init", "t", "--import", path).out
    assert said in ako("bench", "t", status=status).err


def test_stored_and_custom_inputs_and_derived_axes():
    import torch
    from safetensors.torch import save_file

    definition = DEFINITION | {
        "axes": DEFINITION["axes"] | {"half": {"type": "expr", "expression": "rows // 2"}},
        "inputs": {"x": MATRIX, "picks": {"shape": ["half"], "dtype": "int64"}},
        "outputs": {"picked": {"shape": ["half", "width"], "dtype": "float32"}},
        "custom_inputs_entrypoint": "make",
        "reference": "import torch\n\ndef make(known, device):\n"
        "    return {'x': torch.full((known['rows'], known['width']), 7.0, device=device)}\n\n"
        "def run(x, picks):\n    assert picks.tolist() == [3, 0] and (x == 7).all()\n    return x[picks]\n",
    }

    def workload(file):
        stored = {"type": "safetensors", "path": f"problem/{file}", "tensor_key": "p"}
        inputs = {"x": {"type": "custom"}, "picks": stored}
        return {"axes": {"rows": 4}, "inputs": inputs, "tolerance": {"max_atol": 0.25}}

    folder = _folder(definition, [workload("here"), workload("absent")])
    save_file({"p": torch.tensor([3, 0])}, folder / "here")
    assert "Left out 1 workload with a missing file, such as problem/absent" in ako("init", "t", "--import", folder).out
    (folder / "here").unlink()
    assert yaml.safe_load(Path("t/ako.yaml").read_text())["tolerance"] == {"rtol": 0.01, "atol": 0.25}
    found = ako("bench", "t", "--json").json
    assert [case["correct"] for case in found["cases"]] == [True] and found["findings"] == []
    assert "Download the data set" in ako("init", "u", "--import", folder, status=2).err


def test_files_as_people_save_them_give_the_same_task():
    clean = importers.read(folder := _folder())
    (folder / "definition.json").write_text(json.dumps(DEFINITION, indent=2), "utf-16", newline="\r\n")
    (folder / "workload.jsonl").write_text(json.dumps([_workload(3), _workload(20), _workload(3)]), "utf-8-sig")
    assert importers.read(folder) == clean


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("workload.jsonl", '"rows": 20', '"rows": "20"', "workload.jsonl, line 2: `axes.rows` must be a whole number"),
        ("workload.jsonl", '"u20",', '"u20"', "workload.jsonl, line 2: this is not JSON"),
        ("definition.json", '["rows"]', '["cols"]', "`outputs.sums.shape` has cols, which is no size"),
        ("definition.json", "float32", "f31", "`inputs.x.dtype` is 'f31', which is no dtype"),
        ("solution_x.json", '"path": "k.py"', '"path": "../k.py"', "leads out of the solution"),
        ("solution_x.json", "k.py::go", "j.py::go", "`spec.entry_point` must be FILE::FUNCTION"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_made(file, old, new, said):
    edit(_folder(solution=_solution({"k.py": PASSING}, "k.py::go")) / file, old, new)
    assert said in ako("init", "t", "--import", "problem", status=2).err and not Path("t").exists()


def test_any_value_in_any_place_gives_a_task_or_a_clear_error():
    generator, refused = random.Random(0), 0
    for _ in range(300):
        parts = copy.deepcopy([DEFINITION, [_workload(3)], _solution({"k.py": PASSING}, "k.py::go")])
        holder = generator.choice(parts)
        while True:
            key = generator.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not holder[key] or not isinstance(holder[key], dict | list) or generator.random() < 0.3:
                break
            holder = holder[key]
        holder[key] = generator.choice([None, -1, 1.5, True, "", "é '\"\n", [], [[]], {}, {"type": 3}])
        try:
            draft = importers.read(_folder(*parts))
            compile(draft.contents["harness.py"], "harness.py", "exec")
            assert yaml.safe_load(draft.tree(draft.name)["ako.yaml"])["cases"] == draft.settings["cases"]
        except SetupError as error:
            refused += bool(error.hint)
    assert 100 < refused < 290
