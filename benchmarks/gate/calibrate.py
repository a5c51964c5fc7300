"""Print the cycles of a spin after each `modulate` that slow the demo's denoise stage by the given factor."""

import os
import runpy
import statistics
import sys
import tempfile
from pathlib import Path

import torch

from ako.profiling import perfdump

sys.path.insert(0, os.getcwd())
main, block = runpy.run_path("denoise.py")["main"], sys.modules["tinydit.block"]
modulate, goal = block.modulate, float(sys.argv[1])


def denoise_ms(cycles: int) -> float:
    block.modulate = (lambda *args: (modulate(*args), torch.cuda._sleep(cycles))[0]) if cycles else modulate
    with tempfile.NamedTemporaryFile() as dump:
        sys.argv[1:] = ["--perf-dump-path", dump.name]
        main()
        return perfdump.read(Path(dump.name)).denoise_ms


denoise_ms(1)
tried = [4_000, 30_000] * 6
line = statistics.linear_regression(tried, [denoise_ms(cycles) / denoise_ms(0) for cycles in tried])
print(round((goal - line.intercept) / line.slope))
