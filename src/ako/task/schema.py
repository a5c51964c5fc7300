"""The JSON Schema of ako.yaml. It is the one list of the file's keys, for editors and for ako itself."""

import functools
import json
from typing import Any

from ako.system import resources
from ako.task.document import Value

FORMAT = 1
PLACE = ".ako/schema.json"  # in a task


@functools.cache
def text() -> str:
    return (resources.ROOT / "ako.schema.json").read_text("utf-8")


def data() -> dict[str, Any]:
    return dict(json.loads(text()))


def entries(value: Value, *section: str) -> dict[str, Value]:
    """Return a section's entries, with every key that it must have and none that it may not."""
    found = data()
    for key in section:
        found = found["properties"][key]
    required = found.get("required", [])
    return value.mapping(required, [key for key in found["properties"] if key not in required])


def require_known_format(top: Value) -> None:
    """Refuse a newer format. This comes before any other error, since a newer format may have keys of its own."""
    if not (given := top.mapping().get("format")) or given.is_null:
        return
    if (number := given.number(1)) != int(number):
        given.fail("must be a whole number", f"Write `format: {FORMAT}`.")
    if number > FORMAT:
        given.fail(f"is {given.text()}, and this ako reads format {FORMAT}", "Upgrade ako.")
