"""`ako tune` beside triton.autotune, on one GEMM with 108 configurations. Each starts with an empty Triton cache."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from running import ako, succeeded, template_task

# Only the first call is timed: imports, CUDA's start and Triton's own helper library come before it.
AUTOTUNE = """
import json, sys, time, torch, triton, harness
from input import kernel
arguments = harness.make_inputs("cuda", 189, 4608, 8192)
triton.testing.do_bench(lambda: None, 1, 1)
started = time.perf_counter()
kernel.gemm(*arguments)
torch.cuda.synchronize()
seconds, best = time.perf_counter() - started, kernel._gemm.best_config
print(json.dumps([seconds, best.kwargs, best.num_warps, best.num_stages]))
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        task = Path(shutil.copytree(Path(__file__).parent / "autotuned", Path(scratch, "gemm")))
        shutil.copytree(task / "input", task / "solution")
        os.environ["TRITON_CACHE_DIR"] = f"{scratch}/ako"
        other = template_task(Path(scratch, "other"), "rmsnorm", {"rows": 1, "hidden": 64, "dtype": "float32"})
        ako("bench", other)  # starts the server
        environment = os.environ | {"TRITON_CACHE_DIR": f"{scratch}/autotune"}
        printed = subprocess.check_output([sys.executable, "-c", AUTOTUNE], cwd=task, env=environment)
        theirs, kwargs, warps, stages = json.loads(printed)
        print(f"triton.autotune: {theirs:.1f} s, {kwargs}, {warps} warps, {stages} stages", flush=True)
        started = time.perf_counter()
        tuning = succeeded(ako("tune", task))
        ours = time.perf_counter() - started
        (choice,) = tuning["choices"]
        print(f"ako tune: {ours:.1f} s, of which the search {tuning['search_seconds']:.1f} s, {choice['config']}")
        print(
            f"{choice['tried']} tried, {len(choice['dropped'])} dropped; ratio {theirs / ours:.1f} (target: 8 or more)"
        )

        baseline = task / "input" / "kernel.py"
        winner = f"autotune([triton.Config({kwargs}, num_warps={warps}, num_stages={stages})]"
        baseline.write_text(re.sub(r"autotune\(CONFIGS", winner, baseline.read_text()))
        (case,) = ako("bench", task)["cases"]
        low, high = case["interval"]
        print(f"ako's winner over autotune's: {case['speedup']:.3f} ({low:.3f} - {high:.3f}) (target: 0.99 or more)")
        ako("server", "--stop")


if __name__ == "__main__":
    main()
