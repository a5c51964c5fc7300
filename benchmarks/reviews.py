"""Puts real changes between two releases of Liger to `ako review`.

Target: none of eight or more right changes is called `wrong`, and three reverted bug fixes are.
"""

import argparse
import os
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from zipfile import ZipFile

import yaml
from real_kernels import HERE, calling, git, host
from running import ako


def review(wheels: Path, folder: Path, base: str, branch: str, address: str, call: str) -> str:
    """Review one file's change, in a checkout that is otherwise the later release."""
    wheel = {version: next(wheels.glob(f"liger_kernel-{version}-*.whl")) for version in (base, branch)}
    root = host("liger", wheel[max(wheel, key=lambda version: list(map(int, version.split("."))))], folder)
    address = f"liger_kernel/ops/{address}"
    file = address.partition(":")[0]
    ZipFile(wheel[base]).extract(file, root)
    git(root, "commit", "--quiet", "--all", "--allow-empty", "--message", base)
    ZipFile(wheel[branch]).extract(file, root)
    options = "--base", "HEAD", "--upstream", root, "--keep", folder / "tasks"
    result = ako("review", "--capture", calling(address, call), *options, cwd=root)
    failing = [one for one in result.get("kernels", []) if one["verdict"] in ("wrong", "slower", "unchecked")]
    judged = any(one["bench"] for one in result.get("kernels", []))
    outcome = failing[0]["verdict"] if failing else "passed" if judged else "not taken"
    reasons = [f"{', '.join(one['kernels']) or one['name']}: {one['reason'][:400]}" for one in failing]
    reasons = reasons or [result.get("error", {}).get("message", "")]
    reasons += result.get("warnings", []) if result.get("command_failed") else []
    print(f"{address}, {base} to {branch}: {outcome}.", *reasons, flush=True)
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", type=Path, help="a folder with the wheels of liger-kernel that reviews.yaml names")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--only", default="", help="only the changes with this text in their addresses")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the checkouts and tasks")
    options = parser.parse_args()
    groups = yaml.safe_load((HERE / "reviews.yaml").read_text())
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        folder = (options.keep or Path(scratch)).resolve()
        running = {
            group: [
                pool.submit(review, options.wheels, folder / f"{group}{number}", *change)
                for number, change in enumerate(changes)
                if options.only in change[2]
            ]
            for group, changes in groups.items()
        }
        print({group: dict(Counter(one.result() for one in futures)) for group, futures in running.items()})


if __name__ == "__main__":
    main()
