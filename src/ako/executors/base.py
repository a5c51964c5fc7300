"""The base executor, which runs work in this process."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ako.common.records.batch import Place
from ako.common.records.common import Progress
from ako.task import Task

T = TypeVar("T")


class Executor:
    """Runs work in this process. Work is never split, so both sides of a task always run on the same GPU."""

    width = 1  # how many tasks it takes at once

    def __init__(self) -> None:
        self.places: dict[Path, Place] = {}  # where each task ran, if not here

    def run(self, work: Callable[..., T], task: Task, progress: Progress) -> T:
        """Call `work(task=..., progress=...)`. It must be picklable, and may be run more than once."""
        return work(task=task, progress=progress)


HERE = Executor()
