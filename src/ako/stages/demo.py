"""Runs the whole workflow on a bundled host, with no network."""

from pathlib import Path

from ako import task as tasks
from ako.common import files
from ako.common.errors import SetupError
from ako.common.records.common import Progress
from ako.common.records.stages import Chain
from ako.git.repo import Repo
from ako.stages import add, bench, init
from ako.stages import run as run_stage
from ako.system import machine, resources
from ako.task import edit

_KERNEL = "tinydit/kernels/modulate.py"
_FUSED = ("tinydit/block.py", "tinydit/kernels/norm_modulate.py")


def build(folder: Path, progress: Progress, fusion: bool = False) -> tasks.Task:
    """Create a canonical repository, a fork of it, a clone of the fork, and a task with a better kernel."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SetupError(f"{folder} is not empty, and ako overwrites nothing.", "Name another folder: ako demo DIR")
    folder = folder.resolve()
    tree = resources.tree("demo/host") | {".gitignore": b"__pycache__/\n"}
    canonical = Repo.create(folder / "canonical", tree, "A tiny diffusion transformer")
    fork = Repo.clone(str(canonical.root), folder / "fork")
    host = Repo.clone(str(fork.root), folder / "host")
    progress.say(f"Made a canonical repository, a fork and a clone of the fork in {files.shown(folder)}.")
    variant, path = "fusion" if fusion else "kernel", folder / "task"
    source = f"{host.root / (_FUSED[0] if fusion else _KERNEL)}:{'adaptive_norm' if fusion else 'modulate'}"
    init.from_host(path, source, str(canonical.root), progress)
    settings = resources.render(
        "demo/ako.yaml.j2", fusion=fusion, upstream=edit.scalar(str(canonical.root)), gpu=machine.gpu()
    )
    harness = resources.render("demo/harness.py.j2", fusion=fusion)
    files.write_tree(path, {tasks.TASK_FILE: edit.with_format(settings.encode()), "harness.py": harness.encode()})
    if fusion:
        add.run(tasks.load(path), host.root / _FUSED[1], progress)
    files.write_tree(path / "solution", resources.tree(f"demo/{variant}"))
    progress.say(f"Made the task {files.shown(path)}, and put a better kernel into its solution/.")
    return tasks.load(path)


def run(folder: Path, progress: Progress, fusion: bool = False) -> Chain:
    task = build(folder, progress, fusion)
    idea = "normalise and modulate in one kernel" if fusion else "wide tiles of several rows for each program"
    bench.run(task, progress, full=True, hypothesis=idea)
    return run_stage.run(task, progress)
