"""A task on disk: ako.yaml, the harness and the two sides."""

from ako.task.load import TASK_FILE, load
from ako.task.model import Host, Model, Task, Validate

__all__ = ["TASK_FILE", "Host", "Model", "Task", "Validate", "load"]
