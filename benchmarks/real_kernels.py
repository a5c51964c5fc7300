"""Captures kernels of Liger, fla-core and SGLang, and puts a harmlessly edited copy of each to `ako bench --full`.

Target: none of 40 or more is called `wrong`. fla-core needs einops.
"""

import argparse
import ast
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from zipfile import ZipFile

import torch
import yaml
from running import ako

from ako.common.source import signature

HERE = Path(__file__).parent
WHEELS = {"liger": "liger_kernel-0.8.7-*.whl", "fla": "fla_core-0.6.2-*.whl", "sglang": "sglang-0.5.12-*.whl"}
# The real module imports all of SGLang's serving stack.
SGLANG_UTILS = """
import torch

is_cuda = torch.cuda.is_available
is_hip = is_musa = lambda: False
ceil_div = lambda a, b: -(-a // b)
get_device_name = lambda *_: "a GPU"
get_device_core_count = lambda *_: 4
"""
# On a GPU some files import these, for kernels that are not called here.
UNUSED_MODULE = "sgl_per_token_group_quant_8bit = sglang_per_token_group_quant_fp8 = None\n"


def git(folder: Path, *words: object) -> None:
    subprocess.run(["git", "-c", "user.name=ako", "-c", "user.email=ako@localhost", "-C", folder, *words], check=True)


def host(library: str, wheel: Path, folder: Path) -> Path:
    """Make a repository of a library, and return the root of its imports."""
    if library == "sglang":
        subprocess.run([HERE.parent / "examples/sglang/fetch.sh", folder, wheel], check=True, stdout=subprocess.DEVNULL)
        root = folder / "sglang/python"
        (root / "sglang/srt/utils/__init__.py").write_text(SGLANG_UTILS)
        for package in ("layers/quantization", "layers/moe"):
            (root / "sglang/srt" / package / "__init__.py").write_text("")
        for module in ("sgl_kernel.py", "sglang/srt/layers/quantization/fp8_kernel.py"):
            (root / module).write_text(UNUSED_MODULE)
        git(root, "add", "--all")
        git(root, "commit", "--quiet", "--message", "Stand-ins")
        return root
    ZipFile(wheel).extractall(root := folder / library)
    (root / ".gitignore").write_text("__pycache__/\n")
    git(root, "init", "--quiet")
    git(root, "add", "--all")
    git(root, "commit", "--quiet", "--message", library)
    git(root, "remote", "add", "upstream", root)
    return root


def edit(path: Path, name: str) -> None:
    """Add a statement without effect to the entry."""
    lines, functions = (
        path.read_text().splitlines(keepends=True),
        dict(signature.definitions(ast.parse(path.read_text()))),
    )
    first = (functions.get(name) or functions[f"{name}.forward"]).body[0]
    lines.insert(first.lineno - 1, " " * first.col_offset + "_unused = 0\n")
    path.write_text("".join(lines))


def calling(address: str, call: str) -> str:
    """Return the shell command that makes a call."""
    command = shlex.join([sys.executable, str(HERE / "real_caller.py"), address, call])
    return command if torch.cuda.is_available() else f"TRITON_INTERPRET=1 {command}"


def judge(root: Path, address: str, call: str, folder: Path) -> str:
    result = ako("init", folder, "--from", root / address, "--capture", calling(address, call))
    if result["ok"]:
        file, name = address.split(":")
        edit(folder / "solution" / Path(file).name, name)
        result = ako("bench", folder, "--full")
    outcome = "passed" if result["ok"] else result.get("verdict", "not taken")
    lines = result["error"]["message"].splitlines() if result.get("error") else [f"{result['generated_passed']} inputs"]
    probe = (result.get("failure") or {}).get("probe") or {}
    print(
        f"{address}: {outcome}; {lines[0][:200]} {lines[-1][:200] if lines[1:] else ''}",
        *filter(None, [probe]),
        flush=True,
    )
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", type=Path, help=f"a folder with these wheels: {', '.join(WHEELS.values())}")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--only", default="", help="only the kernels whose addresses match this regular expression")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the tasks")
    options = parser.parse_args()
    libraries = yaml.safe_load((HERE / "real_kernels.yaml").read_text())
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        folder, running = (options.keep or Path(scratch)).resolve(), []
        for library, calls in libraries.items():
            if chosen := {address: call for address, call in calls.items() if re.search(options.only, address)}:
                root = host(library, next(options.wheels.resolve().glob(WHEELS[library])), folder)
                for address, call in chosen.items():
                    running.append(pool.submit(judge, root, address, call, folder / f"task{len(running)}"))
        print(dict(Counter(future.result() for future in running)))


if __name__ == "__main__":
    main()
