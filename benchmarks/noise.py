"""How often a kernel is told from itself, and how often 3% more time is found: ako's timer, and do_bench.

Each run is a fresh worker and a fresh seed. The generated inputs are left out, since they do not touch the timing.

Targets: of 200 runs against itself, at most 2 are called changed and 90% of intervals hold 1.0; 95% of slowdowns found.
"""

import argparse
import shutil
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import yaml
from running import entry, template_task, timed_case
from triton.testing import do_bench

from ako.system import machine

SHAPES = [(38, 1024), (1240, 1536), (4608, 3072), (8308, 6144), (28000, 5120)]
CYCLES = [2_000, 8_000, 40_000, 130_000, 390_000]
SPIN_HARNESS = (
    "import torch\n\n\ndef make_inputs(device, cycles):\n    return torch.randn(2**17, device=device), cycles\n"
)


def same_kernel(folder: Path, rows: int, hidden: int) -> Path:
    template_task(folder, "rmsnorm", {"rows": rows, "hidden": hidden, "dtype": "bfloat16"})
    shutil.copy(folder / "input" / "kernel.py", folder / "solution")
    return folder


def stretched_spin(folder: Path, cycles: int, stretch: float) -> Path:
    shutil.copytree(Path(__file__).parent / "spin", folder, dirs_exist_ok=True)
    settings = {
        "name": "spin",
        "entry": "kernel.py:spin",
        "inputs": "harness.py:make_inputs",
        "cases": [{"cycles": cycles}],
    }
    (folder / "ako.yaml").write_text(yaml.safe_dump(settings))
    (folder / "harness.py").write_text(SPIN_HARNESS)
    (folder / "solution").mkdir(exist_ok=True)
    source = (folder / "input" / "kernel.py").read_text()
    (folder / "solution" / "kernel.py").write_text(source.replace("STRETCH = 1.0", f"STRETCH = {stretch}"))
    return folder


def calibrated_spin(folder: Path, cycles: int) -> Path:
    """A launch costs time besides its spin, so a run at twice the spin tells how much more of it makes 3%."""
    double = timed_case(stretched_spin(folder, cycles, 2.0))
    return stretched_spin(folder, cycles, 1 + 0.03 * double.baseline_us / (double.solution_us - double.baseline_us))


def peer(folder: Path, name: str, arguments: tuple, runs: int) -> list[float]:
    before, after = (entry(folder / side / "kernel.py", name) for side in ("input", "solution"))
    with machine.gpu_lock(lambda _: None):
        return [
            do_bench(lambda: before(*arguments), 5, 25) / do_bench(lambda: after(*arguments), 5, 25)
            for _ in range(runs)
        ]


def series(title: str, pool: ThreadPoolExecutor, folders: list[Path], runs: int) -> None:
    results = list(pool.map(timed_case, folders * runs))
    for index in range(len(folders)):
        own = results[index :: len(folders)]
        mean = sum(result.speedup for result in own) / len(own)
        print(f"  {own[0].baseline_us:.1f} µs: {dict(Counter(result.verdict for result in own))}, mean {mean:.4f}")
    holding = sum(result.interval[0] <= 1 <= result.interval[1] for result in results)
    verdicts = dict(Counter(result.verdict for result in results))
    print(f"ako, {title}: {verdicts}; 1.0 in {holding} of {len(results)} intervals", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="of a kernel against itself; the spin gets half as many")
    parser.add_argument("--jobs", type=int, default=6, help="workers that start at once; they time one at a time")
    options = parser.parse_args()
    each = max(2, options.runs // len(SHAPES))
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        spins = list(pool.map(calibrated_spin, [Path(scratch, f"spin{n}") for n in CYCLES], CYCLES))
        series("3% more", pool, spins, each // 2)
        x = torch.randn(2**17, device="cuda")
        ratios = [r for folder, n in zip(spins, CYCLES, strict=True) for r in peer(folder, "spin", (x, n), each // 2)]
        print(f"do_bench, 3% more: {sum(r < 0.99 for r in ratios)} of {len(ratios)} slower by over 1%", flush=True)

        same, ratios = [same_kernel(Path(scratch, f"same{i}"), *shape) for i, shape in enumerate(SHAPES)], []
        for folder, shape in zip(same, SHAPES, strict=True):
            x = torch.randn(shape, device="cuda", dtype=torch.bfloat16)
            ratios += peer(folder, "rmsnorm", (x, x[0].clone()), each)
        print(
            f"do_bench, itself: {sum(abs(r - 1) > 0.01 for r in ratios)} of {len(ratios)} differ by over 1%", flush=True
        )
        series("itself", pool, same, each)


if __name__ == "__main__":
    main()
