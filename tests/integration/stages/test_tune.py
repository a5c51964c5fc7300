import signal
import subprocess
import sys
import time

import pytest
from world import AKO, HARNESS, ako, plain_task

# Its time goes with ROUNDS. Some values are fast because they are broken, each in its own way.
# A broken one is checked only if it outruns the winner, so the right values are far slower than any of them.
KERNEL = """\
import os
import time

import torch


def double(x):
    ROUNDS = 300  # a comment that must stay
    if ROUNDS == 2:
        os.abort()
    if ROUNDS == 3:
        time.sleep(600)
    if ROUNDS == 4:
        return torch.cat([x[: len(x) // 2 * 2] * 2, x[len(x) // 2 * 2 :]])
    assert ROUNDS != 5, "five is refused"
    out = x
    for _ in range(ROUNDS):
        out = x * 2
    return out
"""
TRITON = """\
import torch
import triton
import triton.language as tl


{decorator}@triton.jit
def _double(x_ptr, out_ptr, size, BLOCK: tl.constexpr, MODE: tl.constexpr = 0):
    tl.static_assert(MODE != 1, "no such mode")
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, at < size)
    if MODE == 2:
        total = tl.zeros((32, 32), tl.float32)
        for _ in tl.range(size, num_stages=10):
            tile = tl.load(x_ptr + _ * 256 + tl.arange(0, 32)[:, None] * 256 + tl.arange(0, 256)[None, :])
            total = tl.dot(tile, tile.T, total)
        x += tl.sum(total)
    tl.store(out_ptr + at, x * 2, at < size)


def double(x):
    x, out = x.contiguous(), x.new_empty(x.shape)
    _double[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel(){arguments})
    return out
"""
PLAIN = TRITON.format(decorator="", arguments=", BLOCK=64")
AUTOTUNED = TRITON.format(
    decorator='@triton.autotune([triton.Config({"BLOCK": n}) for n in (16, 1024, 2048)], key=["size"])\n', arguments=""
)


def dropped(choice):
    return {tuple(found["config"].values()): (found["kind"], found["reason"]) for found in choice["dropped"]}


def test_the_fastest_right_configuration_is_written_and_needs_no_ako():
    task = plain_task("t", solution=KERNEL, vary=["rows"], tune={"ROUNDS": [0, 2, 3, 4, 5, 60, 900]})
    result = ako("tune", task, "--timeout", 3, "--json").json
    (choice,) = result["choices"]
    assert choice["config"] == {"ROUNDS": 60} and choice["verdict"] == "faster" and choice["interval"][0] > 1.5
    out = dropped(choice)
    assert {config: kind for (config,), (kind, _) in out.items()} == {
        0: "wrong",
        2: "crash",
        3: "crash",
        4: "wrong",
        5: "wrong",
    }
    assert "rows=3" in out[4,][1] and "five is refused" in out[5,][1] and "did not finish" in out[3,][1]
    source = (task / "solution/kernel.py").read_text()
    assert 'ROUNDS = tuned.get("ROUNDS", 300)  # a comment that must stay' in source
    look = "import kernel, sys, torch; k = kernel._tuned; d = torch.device; t = torch.float32\n"
    look += "print(k(d('cpu'), 4, 8, t), k(d('cpu'), 8, 8, t), k(d('meta'), 4, 8, t), 'ako' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", look], cwd=task / "solution", text=True)
    assert printed == "{'ROUNDS': 60} {} {} False\n"
    assert ako("bench", task, "--json").json["verdict"] == "faster"

    again = ako("tune", task, "--json").json
    assert again["files"] == [] and again["choices"][0]["resumed"] == 7
    ako(*result["undo"].split()[1:])
    assert (task / "solution/kernel.py").read_text() == KERNEL


def test_each_configuration_starts_from_the_same_inputs_and_each_shape_gets_its_own():
    harness = HARNESS.replace("device=device),)", "device=device), torch.ones(rows, 8, device=device))")
    source = "import torch\n\nPEAK = 50\n\n\ndef double(x, out):\n    for _ in range(1 + abs(PEAK - len(x)) * 9):\n"
    source += "        twice = x * 2\n    out += twice\n"
    settings = {"cases": [{"rows": 4}, {"rows": 20}], "mutates": ["out"]}
    tune = {"PEAK": [4, 20, 21, 30], "constraints": ["PEAK != 20 or rows > 20"]}
    result = ako("tune", plain_task("t", source, source, harness, tune=tune, **settings), "--json").json
    assert [(c["config"], c["candidates"], c["dropped"]) for c in result["choices"]] == [
        ({"PEAK": 4}, 3, []),
        ({"PEAK": 21}, 3, []),
    ]


def test_a_budget_ends_the_search_and_an_interrupted_one_resumes():
    source = "import time\n\n\ndef double(x, pause=9):\n    time.sleep(pause / 1e3)\n    return x * 2\n"
    task = plain_task("t", solution=source, tune={"pause": [1 + n / 8 for n in range(400)]})
    search = subprocess.Popen([*AKO, "tune", task], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    deadline = time.monotonic() + 90
    while sum(len(path.read_text().split("\n")) for path in task.glob(".ako/tuning/*")) < 4:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    search.send_signal(signal.SIGINT)
    assert search.wait(20) == 130 and (task / "solution/kernel.py").read_text() == source
    result = ako("tune", task, "--budget", 4, "--json").json
    (choice,) = result["choices"]
    assert 3 <= choice["resumed"] < choice["tried"] < 400 and not choice["complete"]
    assert "goes on with the search" in result["next"]


def test_no_right_configuration_is_a_refusal():
    task = plain_task("t", solution=KERNEL, tune={"ROUNDS": [0, 5]})
    assert "No configuration is right" in ako("tune", task, status=1).err
    assert (task / "solution/kernel.py").read_text() == KERNEL


def test_without_a_gpu_triton_configurations_are_compiled_and_nothing_is_written():
    tune = {"MODE": [0, 1, 2], "launch_pdl": [False, True], "constraints": ["MODE == 0 or not launch_pdl"]}
    result = ako("tune", plain_task("t", solution=PLAIN, tune=tune), "--json").json
    (choice,) = result["choices"]
    kinds = {config: kind for config, (kind, _) in dropped(choice).items()}
    assert kinds == {(0, True): "wrong", (1, False): "no compile", (2, False): "too big"}
    assert (choice["verdict"], choice["tuned_us"], result["files"]) == ("untimed", None, [])


def test_autotune_needs_no_list():
    assert ako("tune", plain_task("t", AUTOTUNED, AUTOTUNED), "--json").json["choices"][0]["tried"] == 3


def test_what_heuristics_set_is_refused():
    source = TRITON.format(decorator='@triton.heuristics({"num_warps": lambda _: 2})\n', arguments=", BLOCK=64")
    assert "@triton.heuristics" in ako("tune", plain_task("t", solution=source, tune={"num_warps": [1]}), status=2).err


@pytest.mark.parametrize(
    ("tune", "said"),
    [
        (None, "nothing to tune"),
        ({"ROUND": [1]}, "Did you mean `ROUNDS`?"),
        ({"ROUNDS": [1], "constraints": ["ROUNDS > 1"]}, "No configuration meets"),
        ({"ROUNDS": [1], "constraints": ["ROUND > 1"]}, "Did you mean `ROUNDS`?"),
        ({"ROUNDS": [1], "constraints": ["open('x')"]}, "calls a function other than"),
        ({"ROUNDS": [1], "constraints": ["ROUNDS >"]}, "not a Python expression"),
        ({"ROUNDS": []}, "has no values"),
        ({"ROUNDS": [[1]]}, "must be a list of numbers"),
    ],
)
def test_a_bad_list_is_explained(tune, said):
    assert said in ako("tune", plain_task("t", solution=KERNEL, tune=tune), status=2).err


def test_a_compiler_that_aborts_or_hangs_is_recorded_and_the_rest_go_on():
    helper = """
@triton.constexpr_function
def _while_compiling(mode):
    import os, time
    if mode == 7:
        os.abort()
    time.sleep(600 * (mode == 8))
    return mode


@triton.jit"""
    source = PLAIN.replace("\n@triton.jit", helper).replace("assert(MODE", "assert(_while_compiling(MODE)")
    task = plain_task("t", solution=source, tune={"MODE": [7, 8, 0]})
    (choice,) = ako("tune", task, "--timeout", 8, "--json").json["choices"]
    out = dropped(choice)
    assert choice["tried"] == 3 and len(out) == 2 and "died" in out[7,][1] and "still compiling" in out[8,][1]
