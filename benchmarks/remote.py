"""Seconds from a saved edit to its verdict, here and through `--ssh`. HOST should be this machine, as `localhost` is.

Target: under a second more.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path
from statistics import median

from latency import CASE
from running import ako, succeeded, template_task

PAUSE = 3  # seconds in which a server gets its next worker ready


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("host", metavar="HOST")
    parser.add_argument("--edits", type=int, default=5)
    options = parser.parse_args()
    seconds = {"": [], options.host: []}
    with tempfile.TemporaryDirectory() as scratch:
        folder = template_task(Path(scratch, "task"), "rmsnorm", CASE)
        kernel = folder / "solution" / "kernel.py"
        source = kernel.read_text()
        for _ in range(options.edits + 1):  # the first round warms both up
            for host, times in seconds.items():
                kernel.write_text(source.replace("+ eps)", f"+ eps + 0 * {random.randrange(10**9)})"))
                time.sleep(PAUSE)
                start = time.perf_counter()
                succeeded(ako("bench", folder, "--ssh", host))
                times.append(time.perf_counter() - start)
    here, there = (median(times[1:]) for times in seconds.values())
    print(f"here {here:.2f} s, through ssh {there:.2f} s: {there - here:+.2f} s")


if __name__ == "__main__":
    main()
