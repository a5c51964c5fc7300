"""What the commands that take several tasks share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ako.cli.commands.options import HERE
from ako.cli.output.terminal import Terminal
from ako.common.errors import SetupError
from ako.common.records.common import replay_messages

if TYPE_CHECKING:
    from ako.stages.batch import Stage

TaskFolders = Annotated[
    list[Path] | None, typer.Argument(metavar="TASK", help="Each task's folder.", show_default="here")
]
Gpus = Annotated[str | None, typer.Option(metavar="LIST", help="Use these GPUs, a task on each: 0,1 or all.")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this Ray cluster; `local` starts one.")]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the results as JUnit XML.")]


def is_plain(folders: list[Path] | None, gpus: str | None, ray: str | None, junit: Path | None) -> bool:
    return len(folders or ()) < 2 and gpus is None and ray is None and junit is None


def run(
    stage: "Stage",
    folders: list[Path] | None,
    progress: Terminal,
    gpus: str | None,
    ray: str | None,
    junit: Path | None,
) -> object:
    from ako import executors, task
    from ako.common import files

    folders = folders or [HERE]
    if is_plain(folders, gpus, ray, junit):
        return stage(task.load(folders[0]), progress, executors.HERE)
    from ako.cli.output import junit as xml
    from ako.stages import batch

    if junit and junit.is_dir():
        raise SetupError(f"--junit names the folder {junit}.", "Name a file, such as results.xml.")
    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)
    done = batch.run(folders, stage, progress, gpus, ray)
    if junit:
        files.write(junit, xml.document(progress.command or "", done))
    if len(done.tasks) == 1:
        replay_messages(progress, done.tasks[0].messages, done.tasks[0].warnings)
    return done
