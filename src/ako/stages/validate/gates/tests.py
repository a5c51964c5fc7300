"""The tests gate: the host's own tests pass."""

import re

from ako.common import files
from ako.common.records.common import Progress
from ako.common.records.model import Gate
from ako.runner import host_command
from ako.system import machine, process
from ako.task import Task

_ALL_SKIPPED = re.compile(r"^[= ]*\d+ skipped(, \d+ (deselected|warnings?))* in [\d.]+s", re.M)


def check(task: Task, ported: files.Tree, full: bool, progress: Progress) -> Gate:
    if not task.validate.tests:
        return Gate("tests", "skipped", "ako.yaml has no validate.tests")
    ranges = {machine.FULL_TESTS_FLAG: "1"} if full else {"SGLANG_IS_IN_CI": "true"}
    idle = []
    for command in task.validate.tests:
        progress.step(f"Running {command}")
        ran = host_command.run(task, command, task.validate.timeout, ported, ranges)
        if ran.status != 0:
            return Gate(
                "tests", "failed", f"`{command}` {process.describe_exit(ran.status)}", process.last_lines(ran.output)
            )
        idle += [command] if _ALL_SKIPPED.search(process.plain(ran.output)) else []
    if idle:
        return Gate("tests", "skipped", f"`{idle[0]}` skipped every test")
    return Gate("tests", "passed", "; ".join(task.validate.tests))
