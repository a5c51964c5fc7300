"""The denoising time of FLUX with both ports of examples/flux/walkthrough.sh, and without them.

Target: 1.1x faster than under torch.compile.
"""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from ako.common import stats
from ako.reporting import formatting


def denoise_ms(folder: Path, host: Path, *flags: str) -> float:
    path = os.pathsep.join(filter(None, [str(host / "src"), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, folder / "model.py", *flags]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}, text=True)
    return float(re.findall(r"denoise: ([\d.]+) ms", output)[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that the walk-through made")
    parser.add_argument("--pairs", type=int, default=3)
    options = parser.parse_args()
    folder = options.folder.resolve()
    with tempfile.TemporaryDirectory() as original:
        subprocess.run(["git", "clone", "--quiet", folder / "canonical.git", original], check=True)
        hosts = {"torch.compile": Path(original), "with the ports": folder / "diffusers"}
        print(f"eager: {denoise_ms(folder, Path(original)):.2f} ms", flush=True)
        times = {name: [] for name in hosts}
        for _ in range(options.pairs):
            for name in random.sample(list(hosts), len(hosts)):
                times[name].append(denoise_ms(folder, hosts[name], "--compile"))
    for name, found in times.items():
        print(f"{name}: {median(found):.2f} ms, of {found}")
    estimate = stats.paired(*times.values())
    print(f"Speedup: {formatting.gain(estimate.speedup, (estimate.low, estimate.high))} (target: 1.1x or more)")


if __name__ == "__main__":
    main()
