"""Several GPUs of this machine, each with one task at a time."""

import queue
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

from ako.common.records.common import Progress
from ako.executors import child_process
from ako.executors.base import Site, T
from ako.task import Task


class Cards(Site):
    def __init__(self, cards: Sequence[str]) -> None:
        super().__init__()
        self.width, self._free = len(cards), queue.SimpleQueue[str]()
        for card in cards:
            self._free.put(card)

    def run(self, work: Callable[..., T], task: Task, progress: Progress) -> T:
        card = self._free.get()
        try:
            done = child_process.run(work, task, Path.cwd(), {"CUDA_VISIBLE_DEVICES": card})
        finally:
            self._free.put(card)
        self.places[task.path] = done.place
        return cast(T, done.told(progress))
