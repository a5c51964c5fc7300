"""An executor for several GPUs of this machine, each with one task at a time."""

import queue
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

from ako.common.records.common import Progress
from ako.executors import child_process
from ako.executors.base import Executor, T
from ako.task import Task


class LocalGpus(Executor):
    def __init__(self, gpus: Sequence[str]) -> None:
        super().__init__()
        self.width, self._free = len(gpus), queue.SimpleQueue[str]()
        for device in gpus:
            self._free.put(device)

    def run(self, work: Callable[..., T], task: Task, progress: Progress) -> T:
        device = self._free.get()
        try:
            done = child_process.run(work, task, Path.cwd(), {"CUDA_VISIBLE_DEVICES": device})
        finally:
            self._free.put(device)
        self.places[task.path] = done.place
        return cast(T, done.replay(progress))
