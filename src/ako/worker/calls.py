"""How a side's function is called on its arguments. Checks, timers and profilers all go through this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from ako.worker.arguments import RESULT, Arguments, belongs, leaves

Results = dict[str, Any]


class CallKind(Protocol):
    def invoke(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        """Do the work that is checked and timed."""

    def results(self, arguments: Arguments, returned: Any) -> Results:
        """Return everything that is compared after `invoke`, by name."""


@dataclass(frozen=True)
class Forward:
    """One call of the function. Its results are what it returns, and the arguments that it may write."""

    mutates: list[str]

    def invoke(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        return function(**arguments.values) if arguments.by_name else function(*arguments.values.values())

    def results(self, arguments: Arguments, returned: Any) -> Results:
        results = leaves(returned, RESULT, arguments.owner)
        if self.mutates:
            results |= {name: leaf for name, leaf in arguments.leaves().items() if belongs(name, self.mutates)}
        return results
