"""A task on disk: ako.yaml, the harness and the two sides."""

from ako.task.load import TASK_FILE, load, task_folder
from ako.task.model import Host, Task, Validate

__all__ = ["TASK_FILE", "Host", "Task", "Validate", "load", "task_folder"]
