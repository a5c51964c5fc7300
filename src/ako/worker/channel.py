"""The worker's line to ako: JSON events on a socket of their own, so that stray prints do no harm."""

import json
import os
import socket
from typing import Any

from ako.common.records.codec import from_data, to_data
from ako.common.records.job import InputSpec, Job


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        """Read the request, and take on the caller's environment and its file for output."""
        self._connection = connection
        self._spec: tuple[InputSpec | None, Any] = None, None
        self._encode = json.JSONEncoder().encode
        data, descriptors, _, _ = socket.recv_fds(connection, 1 << 16, 1)
        while not data.endswith(b"\n"):
            if not (more := connection.recv(1 << 20)):
                os._exit(0)
            data += more
        request = json.loads(data)
        self._token: str = request["token"]
        self.job = from_data(Job, request["job"])
        for descriptor in descriptors:
            os.dup2(descriptor, 1)
            os.dup2(descriptor, 2)
            os.close(descriptor)
        if "environment" in request:
            interpret = {key: value for key, value in os.environ.items() if key == "TRITON_INTERPRET"}
            os.environ.clear()
            os.environ.update({k: v for k, v in request["environment"].items() if k != "TRITON_INTERPRET"} | interpret)
        os.chdir(self.job.cwd or self.job.task)

    def send(self, event: str, **fields: Any) -> None:
        self._write({"event": event, **to_data(fields)})

    def _write(self, event: dict[str, Any]) -> None:
        if self._connection.fileno() >= 0:
            self._connection.sendall(self._encode({"token": self._token, **event}).encode() + b"\n")

    def mute(self) -> None:
        """For a forked copy of the worker, which has nothing to say."""
        self._connection.close()
        quiet = os.open(os.devnull, os.O_WRONLY)
        os.dup2(quiet, 1)
        os.dup2(quiet, 2)

    def doing(self, side: str, text: str, spec: InputSpec | None = None) -> None:
        """Say whose code runs next. It is blamed for a crash or a hang, and the time limit starts again."""
        if spec is not self._spec[0]:
            self._spec = spec, to_data(spec)
        self._write({"event": "doing", "side": side, "text": text, "probe": self._spec[1]})

    def note(self, text: str) -> None:
        self.send("note", text=text)

    def warn(self, text: str) -> None:
        self.send("warning", text=text)
