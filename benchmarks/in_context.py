"""What `ako bench` says that a kernel saves, against what it saves in a model from transformers under CUDA graphs.

Each pair is a template's baseline, and its solution with fixed settings.

Targets: no `faster` or `slower` with the wrong sign; a median error of the saving of at most 0.2 µs or 20%.
"""

import argparse
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import models
from running import entry, template_task, timed_case

from ako import task
from ako.common.records.cases import describe, is_size
from ako.system import machine


def rows(count: int, hidden: int) -> dict:
    return {"rows": count, "hidden": hidden, "dtype": "bfloat16"}


def groups(count: int) -> dict:
    return {"rows": count, "hidden": 4096, "group": 128, "to": "float8_e4m3fn", "layout": "row"}


def heads(tokens: int, count: int) -> dict:
    return {"tokens": tokens, "heads": count, "dim": 128, "dtype": "bfloat16"}


def router(tokens: int) -> dict:
    return {"tokens": tokens, "experts": 256, "hidden": 7168, "out_dtype": "bfloat16"}


FOLDED = {"TOKENS": 8, "EXPERTS": 4, "FOLD": 16, "BLOCK_K": 64, "num_warps": 8, "num_stages": 4}
PDL = {"PDL": True}
PAIRS = [
    ("rmsnorm", rows(38, 4096), {"ROWS": 1, "num_warps": 8}),
    ("rmsnorm", rows(38, 4096), {"ROWS": 1, "num_warps": 8} | PDL),
    ("fused_add_rmsnorm", rows(39, 4096), {"num_warps": 8}),
    ("fused_add_rmsnorm", rows(39, 4096), {"num_warps": 4} | PDL),
    ("per_token_quant_fp8", rows(32, 4096), {"num_warps": 8}),
    ("per_token_quant_fp8", rows(32, 4096), {"num_warps": 8} | PDL),
    ("per_token_quant_fp8", rows(512, 4096), {"num_warps": 2} | PDL),
    ("per_token_group_quant", groups(128), {"ROWS": 2, "GROUPS": 16, "num_warps": 4} | PDL),
    ("per_token_group_quant", groups(1024), {"ROWS": 2, "GROUPS": 16, "num_warps": 4}),
    ("rotary", heads(38, 32), {"TOKENS": 1, "HEADS": 8, "num_warps": 4} | PDL),
    ("rotary", heads(1240, 12), {"TOKENS": 2, "HEADS": 4, "num_warps": 4}),
    ("rmsnorm", rows(1240, 1536), {"ROWS": 1, "num_warps": 2, "EARLY": True}),
    ("rmsnorm", rows(1240, 1536), {"ROWS": 4, "num_warps": 16} | PDL),
    ("rmsnorm", rows(8192, 1536), {"ROWS": 1, "num_warps": 4, "EARLY": True, "REVERSE": True}),
    ("router_gemm", router(1), {"TOKENS": 1, "EXPERTS": 2, "num_warps": 4}),
    ("router_gemm", router(16), FOLDED | PDL),
]


def with_pdl(source: str) -> str:
    """Have a solution's one kernel wait for the kernel before, and let the next one start."""
    waits = "    tl.extra.cuda.gdc_wait()\n    tl.extra.cuda.gdc_launch_dependents()\n"
    source = re.sub(r"(?m)^(?=.*tl\.program_id)", waits, source, count=1)
    return source.replace("num_warps=", "launch_pdl=True, num_warps=")


def made(folder: Path, template: str, case: dict, settings: dict) -> Path:
    kernel = template_task(folder, template, case) / "solution" / "kernel.py"
    source = kernel.read_text()
    if "PDL" in settings:
        source = with_pdl(source)
    kernel.write_text(f"{source}\n\ndef _tuned(device, *shape):\n    return {settings!r}\n")
    return folder


def kernels(folder: Path) -> list:
    file, name = task.load(folder).kernel.entry.split(":")
    return [entry(folder / side / file, name) for side in ("input", "solution")]


def summary(title: str, predicted: list[float], measured: list[float]) -> None:
    errors = [abs(ours - real) for ours, real in zip(predicted, measured, strict=True)]
    relative = median(error / abs(real) for error, real in zip(errors, measured, strict=True))
    print(f"{title}: median error {median(errors):.2f} µs, or {relative:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=6, help="workers that start at once; they time one at a time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = [made(Path(scratch, str(index)), *pair) for index, pair in enumerate(PAIRS)]
        with ThreadPoolExecutor(options.jobs) as pool:
            cases = list(pool.map(timed_case, folders))
        print("| Template | Shape | Settings | In the model | In context | Verdict | Isolated |")
        print("|---|---|---|--:|--:|---|--:|")
        measured, in_context, isolated, wrong = [], [], [], 0
        for (template, case, settings), folder, found in zip(PAIRS, folders, cases, strict=True):
            with machine.gpu_lock(lambda _: None):
                real, error = models.saving(template, case, kernels(folder))
            measured.append(real)
            in_context.append(found.baseline_us - found.solution_us)
            isolated.append(found.isolated_us["baseline"] - found.isolated_us["solution"])
            wrong += found.verdict == ("faster" if real < 0 else "slower")
            shape = " x ".join(str(size) for size in case.values() if is_size(size))
            figures = f"{real:+.2f} ± {2 * error:.2f} | {in_context[-1]:+.2f} | {found.verdict} | {isolated[-1]:+.2f}"
            print(f"| {template} | {shape} | {describe(settings)} | {figures} |", flush=True)
    print(f"\nVerdicts with the wrong sign: {wrong} of {len(PAIRS)} (target: 0)")
    summary("In context (target: 0.2 µs or 20%)", in_context, measured)
    summary("Isolated", isolated, measured)


if __name__ == "__main__":
    main()
