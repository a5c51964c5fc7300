"""`ako tune` on SGLang's fused MoE, beside a sweep of the same space by the method of SGLang's tuning script.

Targets: a fifth of the sweep's time, winners within 1% of the sweep's, and a file that SGLang loads.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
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


def compiled(task: Path, cases: list[dict], configs: list[dict]) -> tuple[list[list[dict]], float]:
    """Compile one configuration after another. Returns those that fit, for each case, and the seconds that it took."""
    from sglang.srt.layers.moe.moe_runner.triton_utils import override_config

    fused_moe, make_inputs = (entry(task / "harness.py", name) for name in ("fused_moe", "make_inputs"))
    fitting, seconds = [], 0.0
    for case in cases:
        arguments = make_inputs("cuda", **case)
        fused_moe(*arguments)  # SGLang builds its CUDA kernels here, outside the time
        fitting.append([])
        started = time.perf_counter()
        for config in configs:
            with suppress(triton.OutOfResources), override_config(config):
                fused_moe(*arguments)
                fitting[-1].append(config)
        seconds += time.perf_counter() - started
    return fitting, seconds


def fastest(task: Path, case: dict, configs: list[dict]) -> dict:
    from sglang.srt.layers.moe.moe_runner.triton_utils import override_config

    fused_moe, make_inputs = (entry(task / "harness.py", name) for name in ("fused_moe", "make_inputs"))
    *_, ids = arguments = make_inputs("cuda", **case)

    def timed(config: dict) -> float:
        with override_config(config):
            return replayed_us(lambda: fused_moe(*arguments), lambda: ids.add_(1).remainder_(case["experts"]))

    return min(configs, key=timed)


def sweep(task: Path, cases: list[dict], configs: list[dict], jobs: int) -> tuple[list[dict], float, float]:
    """Return each case's fastest configuration, and the seconds of compiling and of timing.

    The jobs share the compiling out, and their seconds are added up: SGLang's script has one process for a GPU.
    """
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        shares = [pool.submit(compiled, task, cases, configs[job::jobs]) for job in range(jobs)]
        compiling = sum(share.result()[1] for share in shares)
    fitting, _ = compiled(task, cases, configs)  # from Triton's cache
    with machine.gpu_lock(print):
        started = time.perf_counter()
        winners = [fastest(task, case, found) for case, found in zip(cases, fitting, strict=True)]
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
    parser.add_argument("--jobs", type=int, default=1, help="processes for the sweep's compiling; their times add up")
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
        winners, compiling, timing = sweep(task, cases, configs, options.jobs)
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
