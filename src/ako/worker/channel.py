"""The worker's line to ako: JSON events on a socket of their own, so that stray prints do no harm."""

import json
import os
import socket
from typing import Any

from ako.records.codec import from_data, to_data
from ako.records.job import Job, Probe


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        """Read the request, and take on the caller's environment and its file for output."""
        self._connection = connection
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
        os.chdir(self.job.task)

    def send(self, event: str, **fields: Any) -> None:
        line = self._encode({"token": self._token, "event": event, **to_data(fields)})
        self._connection.sendall(line.encode() + b"\n")

    def doing(self, side: str, text: str, probe: Probe | None = None) -> None:
        """Say whose code runs next. It is blamed for a crash or a hang, and the time limit starts again."""
        self.send("doing", side=side, text=text, probe=probe)

    def note(self, text: str) -> None:
        self.send("note", text=text)

    def warn(self, text: str) -> None:
        self.send("warning", text=text)
