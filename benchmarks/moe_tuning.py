"""`ako tune` on SGLang's fused MoE, beside a sweep of the same space by the method of SGLang's tuning script.

Targets: a fifth of the sweep's time, winners within 1% of the sweep's, and a file that SGLang loads.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
import triton
import yaml
from running import ako, entry, succeeded

from ako.system import machine

EXAMPLES = Path(__file__).parents[1] / "examples/sglang"
ENTRY = "python/sglang/srt/layers/moe/moe_runner/triton_utils/fused_moe.py:fused_experts_impl"
CALLS, WARMUPS, REPLAYS = 10, 5, 10  # as in SGLang's script


def replayed_us(call, reroute) -> float:
    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(CALLS):
            call()
    for _ in range(WARMUPS):
        graph.replay()
    start, end, milliseconds = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True), 0.0
    for _ in range(REPLAYS):
        reroute()
        torch.cuda.synchronize()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        milliseconds += start.elapsed_time(end)
    return 1000 * milliseconds / (CALLS * REPLAYS)


def sweep(task: Path, cases: list[dict], configs: list[dict]) -> tuple[list[dict], float, float]:
    """Compile one configuration after another, and then time them.

    Returns each case's fastest, and the seconds that the compiling and the timing took.
    """
    from sglang.srt.layers.moe.moe_runner.triton_utils import override_config

    fused_moe, make_inputs = (entry(task / "harness.py", name) for name in ("fused_moe", "make_inputs"))
    inputs = [make_inputs("cuda", **case) for case in cases]
    for arguments in inputs:
        fused_moe(*arguments)  # SGLang builds its CUDA kernels here, outside the time

    def fits(arguments: tuple, config: dict) -> bool:
        with suppress(triton.OutOfResources), override_config(config):
            fused_moe(*arguments)
            return True
        return False

    def timed(arguments: tuple, config: dict) -> float:
        _, w1, *_, ids = arguments
        with override_config(config):
            return replayed_us(lambda: fused_moe(*arguments), lambda: ids.add_(1).remainder_(len(w1)))

    started = time.perf_counter()
    compiled = [(arguments, [config for config in configs if fits(arguments, config)]) for arguments in inputs]
    compiling = time.perf_counter() - started
    with machine.gpu_lock(print):
        started = time.perf_counter()
        winners = [min(fitting, key=partial(timed, arguments)) for arguments, fitting in compiled]
        return winners, compiling, time.perf_counter() - started


def loaded_by_sglang(case: dict) -> dict:
    from sglang.srt.layers.moe.moe_runner.triton_utils.fused_moe_triton_config import get_moe_configs

    get_moe_configs.cache_clear()
    return (get_moe_configs(case["experts"], case["inner"], None) or {}).get(case["tokens"], {})


def compare(task: Path, file: str, theirs: dict[int, dict]) -> None:
    """Time ako's file against the sweep's."""
    copy = Path(shutil.copytree(task, task.with_name("compared"), ignore=shutil.ignore_patterns(".ako")))
    (copy / "input" / file).write_text(json.dumps(theirs))
    for case in succeeded(ako("bench", copy))["cases"]:
        low, high = case["interval"]
        print(f"{case['case']['tokens']} tokens: {case['speedup']:.3f}x the sweep's winner ({low:.3f} - {high:.3f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sglang", nargs="?", default="1.0.1", help="a version or a wheel; it needs sglang-kernel")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([EXAMPLES / "fetch.sh", scratch, options.sglang], check=True)
        sys.path.insert(0, f"{scratch}/sglang/python")
        succeeded(ako("init", task := Path(scratch, "moe"), "--from", f"{scratch}/sglang/{ENTRY}"))
        shutil.copytree(EXAMPLES / "moe", task, dirs_exist_ok=True)
        settings = yaml.safe_load((task / "ako.yaml").read_text())
        space, cases = settings["tune"], settings["cases"]
        configs = [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]

        os.environ["TRITON_CACHE_DIR"] = f"{scratch}/ako"
        succeeded(ako("bench", task))  # starts the server, and builds SGLang's CUDA kernels
        started = time.perf_counter()
        tuning = succeeded(ako("tune", task))
        ours = time.perf_counter() - started
        print(f"ako tune: {ours:.0f} s", *(choice["config"] for choice in tuning["choices"]), sep="\n  ")

        os.environ["TRITON_CACHE_DIR"] = f"{scratch}/sweep"
        winners, compiling, timing = sweep(task, cases, configs)
        print(f"the sweep: {compiling:.0f} s to compile, {timing:.0f} s to time", *winners, sep="\n  ")
        print(f"{len(configs)} configurations for {len(cases)} batch sizes; ratio {(compiling + timing) / ours:.1f}")
        torch.cuda.empty_cache()

        os.environ["TRITON_CACHE_DIR"] = f"{scratch}/ako"
        (file,) = tuning["files"]
        compare(task, file, {case["tokens"]: winner for case, winner in zip(cases, winners, strict=True)})
        succeeded(ako("port", task))
        written = json.loads((task / "solution" / file).read_text())
        print("SGLang loads the ported file:", all(loaded_by_sglang(c) == written[str(c["tokens"])] for c in cases))
        ako("server", "--stop")


if __name__ == "__main__":
    main()
