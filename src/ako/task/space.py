"""Reads `tune:`."""

import math
from typing import Any

from ako.common.records.cases import Case
from ako.common.records.tuning import Space, constraint
from ako.task.document import Value, nearest


def read(value: Value, cases: list[Case]) -> Space:
    entries = value.mapping()
    rules = entries.pop("constraints", None)
    parameters = {name: _choices(name, item) for name, item in entries.items()}
    known = [*parameters, *dict.fromkeys(key for case in cases for key in case)]
    constraints = [] if not rules or rules.is_null else rules.items()
    for item in constraints:
        try:
            names = constraint(item.text())[1]
        except ValueError as error:
            item.fail(f"has `{item.text()}`, which {error}", "Write one like BLOCK_M * BLOCK_N <= 16384.")
        # Without a list, the names are those of @triton.autotune, which only a worker can read.
        if parameters and (unknown := names.difference(known)):
            name = min(unknown)
            item.fail(f"names `{name}`, which neither `tune` nor a case has", nearest(name, known))
    return Space(parameters, [item.text() for item in constraints])


def _choices(name: str, value: Value) -> list[Any]:
    if name.count(".") > 1 or not all(part.isidentifier() for part in name.split(".")):
        value.fail("is no name of a parameter", "Write NAME, or KERNEL.NAME for the launches of one kernel.")
    choices = [item.plain() for item in value.items()]
    if not choices or value.is_null:
        value.fail("has no values", "List them, as in [32, 64, 128].")
    if any(isinstance(item, dict | list) or (isinstance(item, float) and not math.isfinite(item)) for item in choices):
        value.fail("must be a list of numbers, words or booleans", "List them, as in [32, 64, 128].")
    return list(dict.fromkeys(choices))
