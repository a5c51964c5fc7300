"""Private APIs of torch and Triton. Nothing outside this package uses one.

Each is probed on first use. If the probe fails, only the work that needs the API is skipped, and the environment is
named as the cause.
"""

import functools
import pkgutil
from dataclasses import dataclass
from typing import Any

from ako.common.records.ids import SkipReason
from ako.worker.faults import Skipped


@dataclass(frozen=True)
class PrivateApi:
    id: str
    needed_for: str
    paths: tuple[str, ...]  # module:attribute
    setup: str = ""  # a function that patches or tests the API, called once if every path exists
    device: str | None = None  # the only device on which it is used

    @functools.cache  # noqa: B019 (each is a constant)
    def probe(self) -> str | None:
        """Probe the API, and return why it cannot be used, if it cannot."""
        try:
            for path in self.paths:
                pkgutil.resolve_name(path)
            if self.setup:
                pkgutil.resolve_name(self.setup)()
        except Exception as error:
            return f"ako's probe of {self.id} failed ({error}), and it needs that for {self.needed_for}"
        return None

    @property
    def module(self) -> str:
        return self.paths[0].partition(":")[0]

    @property
    def available(self) -> bool:
        return self.probe() is None

    def require(self) -> None:
        if problem := self.probe():
            raise Skipped(SkipReason.UNSUPPORTED_API, "environment", problem)

    def get(self, index: int = 0) -> Any:
        """Return the object at one of the paths."""
        self.require()
        return pkgutil.resolve_name(self.paths[index])
