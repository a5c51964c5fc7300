"""Takes JIT CUDA, Triton and ahead-of-time kernels of SGLang and vLLM from `init` to `report`.

Target: each right edit is ported, each wrong one is `wrong`, and the generated tests and benchmarks run.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml
from real_kernels import git
from running import ako

HERE = Path(__file__).parent
ANY_SPEED = [word for verdict in ("same", "unclear", "slower") for word in ("--accept", verdict)]


def make_host(name: str, archive: Path, folder: Path) -> Path:
    if name == "sglang":
        subprocess.run([HERE.parent / "examples/sglang/fetch.sh", folder, archive], check=True, capture_output=True)
        host = folder / name
    else:
        folder.mkdir(parents=True)
        subprocess.run(["tar", "--extract", "--no-same-owner", "--file", archive], cwd=folder, check=True)
        (host,) = folder.iterdir()
        git(host, "init", "--quiet")
        git(host, "add", "--all")
        git(host, "commit", "--quiet", "--message", name)
        git(host, "remote", "add", "upstream", host)
    git(host, "config", "user.name", "ako")
    git(host, "config", "user.email", "ako@localhost")
    return host


def edit(task: Path, file: str, pattern: str, replacement: str) -> None:
    text, count = re.subn(pattern, replacement, (task / "solution" / file).read_text(), count=1)
    if not count:
        raise SystemExit(f"{file} has no `{pattern}`. Take the release that --help names.")
    (task / "solution" / file).write_text(text)


def outcome(result: dict) -> str:
    bench = result.get("bench") or result
    said = ["ok" if result["ok"] else "failed", *filter(None, [bench.get("verdict")])]
    if bench.get("geometric_mean"):
        said.append(f"{bench['geometric_mean']:.2f}x")
    if result.get("error"):
        said.append(repr(result["error"]["message"][:300]))
    return ", ".join(said)


def run_generated(host: Path, file: str) -> str:
    command = [sys.executable, *(["-m", "pytest", "-q"] if Path(file).name.startswith("test_") else []), file]
    paths = os.pathsep.join(filter(None, [str(host / "python"), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(command, cwd=host, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True)
    return f"exit status {done.returncode}, {(done.stderr if done.returncode else done.stdout).strip()[-200:]!r}"


def steps(kernel: dict, host: Path, task: Path) -> Iterator[tuple[str, str]]:
    yield "init", outcome(ako("init", task, "--from", host / kernel["from"]))
    settings = yaml.safe_load((task / "ako.yaml").read_text()) | kernel["settings"]
    if "def reference" in kernel["harness"]:
        settings["reference"] = "harness.py:reference"
    (task / "ako.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    skeleton = (task / "harness.py").read_text()
    (task / "harness.py").write_text(skeleton.partition("def make_inputs")[0] + kernel["harness"])

    edit(task, *kernel["right"])
    yield "the right edit", outcome(ako("bench", task, "-m", "the right edit"))
    edit(task, *kernel["wrong"])
    yield "the wrong edit", outcome(ako("bench", task))
    yield "restore", outcome(ako("restore", 1, task))
    yield "port", outcome(ported := ako("port", task, *ANY_SPEED, *["--with-tests"] * (kernel["host"] == "sglang")))
    for file in ported.get("files", []):
        if Path(file).name.startswith(("test_", "bench_")):
            yield Path(file).name, run_generated(host, file)
    for stage in ("validate", "report"):
        yield stage, outcome(ako(stage, task))


def main() -> None:
    kernels = yaml.safe_load((HERE / "host_edits.yaml").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sglang", type=Path, help="the wheel of SGLang 1.0.1")
    parser.add_argument("vllm", type=Path, help="the source archive of vLLM 0.36.0")
    parser.add_argument("sgl_kernel", type=Path, help="an archive of SGLang's repository, whose wheel lacks csrc/")
    parser.add_argument("--only", choices=kernels, action="append")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the hosts and tasks")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:

        def follow(name: str) -> None:
            folder, kernel = (options.keep or Path(scratch)).resolve() / name, kernels[name]
            host = make_host(kernel["host"], getattr(options, kernel["host"]).resolve(), folder)
            for step, said in steps(kernel, host, folder / "task"):
                print(f"{name}, {step}: {said}", flush=True)

        list(pool.map(follow, options.only or kernels))


if __name__ == "__main__":
    main()
