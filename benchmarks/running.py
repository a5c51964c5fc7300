"""Running ako and AKO4ALL's evaluator as a user does."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import yaml

from ako import task
from ako.common import files
from ako.common.records.bench import CaseResult
from ako.common.records.common import Silent
from ako.stages.bench.judge import judge
from ako.system import resources


def entry(path: Path, name: str):
    """Import a function from a file, apart from any other file of that name."""
    spec = importlib.util.spec_from_file_location(f"kernel_{id(path)}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name)


def timed_case(folder: Path) -> CaseResult:
    """Check and time a task's one case, without the generated inputs."""
    loaded = task.load(folder)
    result = judge(loaded, loaded.solution(), "cases", Silent())
    if result.error:
        raise SystemExit(result.error.message)
    return result.cases[0]


def ako(*words: object, cwd: Path | None = None) -> dict:
    command = [sys.executable, "-m", "ako", *map(str, words), "--json"]
    return json.loads(subprocess.run(command, cwd=cwd, capture_output=True, text=True).stdout)


def succeeded(result: dict) -> dict:
    """Return a command's result, or end the script with its error."""
    if not result["ok"]:
        raise SystemExit(result["error"]["message"])
    return result


def template_task(folder: Path, name: str, case: dict) -> Path:
    """A template, with one case."""
    files.write_tree(folder, resources.template(name))
    settings = yaml.safe_load((folder / "ako.yaml").read_text()) | {"cases": [case]}
    (folder / "ako.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return folder


def as_problem(folder: Path, side: str, case: dict) -> Path:
    """A task's reference or solution, on one case, as a KernelBench problem. What it writes in place is returned."""
    settings = yaml.safe_load((folder / "ako.yaml").read_text())
    file, function = settings["entry"].split(":")
    parameters = ", ".join(f"{key}={f'torch.{value}' if key == 'dtype' else value}" for key, value in case.items())
    function, kernel = (function, (folder / side / file).read_text()) if side == "solution" else ("reference", "")
    written = len(settings.get("mutates", []))
    call = f"{function}(*args)"
    if written:
        call = f"({function}(*(args := [a.clone() for a in args])), torch.stack(args[:{written}]))[1]"
    model = f"""

class Model(torch.nn.Module):
    def forward(self, *args):
        result = {call}
        return torch.cat([part.float() for part in result], -1) if isinstance(result, tuple) else result


def get_inputs():
    return list(make_inputs("cuda", {parameters}))


def get_init_inputs():
    return []
"""
    path = folder / f"problem_{side}.py"
    path.write_text((folder / "harness.py").read_text() + kernel + model)
    return path


def evaluator(checkout: Path, folder: Path, case: dict) -> bool:
    """Whether AKO4ALL's evaluator passes a task's solution."""
    precision = {"bfloat16": "bfloat16", "float16": "float16"}.get(case.get("dtype"), "float32")
    command = [sys.executable, checkout / "bench/kernelbench/bench.py", "--backend", "triton", "--precision", precision]
    command += ["--ref", as_problem(folder, "reference", case), "--solution", as_problem(folder, "solution", case)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if "CORRECT: " not in done.stdout:
        print(f"AKO4ALL's evaluator gave no verdict: {(done.stdout + done.stderr).strip()[-200:]!r}", file=sys.stderr)
    return done.returncode == 0 and "CORRECT: True" in done.stdout
