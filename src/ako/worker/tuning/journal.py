"""Stores the results so far line by line, so that an interrupted search goes on where it was."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass

from ako.common.records.codec import from_data, to_data
from ako.common.records.tuning import Config


@dataclass(frozen=True)
class Result:
    config: Config  # the parameters that the code read
    us: float | None = None
    kind: str = ""  # why it is out, as in Dropped
    reason: str = ""
    shared: int = 0


def identity(group: str, config: Config) -> str:
    return json.dumps([group, config], sort_keys=True, default=repr)


class Journal:
    def __init__(self, path: str, crashed: dict[str, str]) -> None:
        self._path = path
        self._results: dict[str, Result] = {}
        self._reads: dict[str, str] = {}  # a candidate -> its result's identity
        with suppress(FileNotFoundError), open(path, "rb") as file:
            for line in file:
                with suppress(ValueError, TypeError):  # a line cut short
                    group, candidate, result = json.loads(line)
                    self._note(group, candidate, from_data(Result, result))
        for name, reason in crashed.items():
            group, config = json.loads(name)
            self.add(group, config, Result(config, None, "crash", reason))

    def _note(self, group: str, candidate: Config, result: Result) -> None:
        name = identity(group, result.config)
        self._reads[identity(group, candidate)] = self._reads[name] = name
        self._results[name] = result

    def add(self, group: str, candidate: Config, result: Result) -> None:
        self._note(group, candidate, result)
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        with open(descriptor, "w") as file:
            file.write(f"\n{json.dumps([group, candidate, to_data(result, reversible=True)], default=repr)}")

    def get(self, group: str, candidate: Config) -> Result | None:
        return self._results.get(self._reads.get(identity(group, candidate), ""))
