"""Seconds from a saved edit to its verdict, on one shape: ako with a warm server, and AKO4ALL's evaluator."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from running import evaluator, rmsnorm_task

CASE = {"rows": 1240, "hidden": 1536, "dtype": "bfloat16"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ako4all", type=Path, required=True, help="a checkout of AKO4ALL")
    parser.add_argument("--edits", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = rmsnorm_task(Path(scratch, "task"), CASE)
        kernel = folder / "solution" / "kernel.py"
        source = kernel.read_text()
        tools = {
            "AKO4ALL": lambda: evaluator(options.ako4all.resolve(), folder, CASE),
            "ako": lambda: (
                not subprocess.run([sys.executable, "-m", "ako", "bench", folder], capture_output=True).returncode
            ),
        }
        seconds = {name: [] for name in tools}
        for _ in range(options.edits + 1):  # the first round warms both up
            for name, judge in tools.items():
                # Each edit is new to Triton's cache. ako's server gets ready while the evaluator has its turn.
                kernel.write_text(source.replace("+ eps)", f"+ eps + 0 * {random.randrange(10**9)})"))
                assert kernel.read_text() != source
                start = time.perf_counter()
                if not judge():
                    raise SystemExit(f"{name} rejected the edit.")
                seconds[name].append(time.perf_counter() - start)
    for name, times in seconds.items():
        print(f"{name}: median {median(times[1:]):.2f} s, from {min(times[1:]):.2f} to {max(times[1:]):.2f}")
    print(f"ratio: {median(seconds['ako'][1:]) / median(seconds['AKO4ALL'][1:]):.3f} (target: 0.25 or less)")


if __name__ == "__main__":
    main()
