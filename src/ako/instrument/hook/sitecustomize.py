"""Brings ako's observers into a user's program. This folder is on its PYTHONPATH, so child processes follow."""

import importlib.machinery
import importlib.util
import json
import os
import sys
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


def _run(spec: importlib.machinery.ModuleSpec | None) -> Any:
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if "AKO_OBSERVE" in os.environ:
    _run(
        importlib.util.spec_from_file_location(
            "_ako_launch", os.path.join(_HERE, os.pardir, os.pardir, "worker", "launch.py")
        )
    ).import_ako()
    importlib.import_module("ako.instrument.install").install(**json.loads(os.environ["AKO_OBSERVE"]))
if _theirs := importlib.machinery.PathFinder.find_spec("sitecustomize", [p for p in sys.path if p != _HERE]):
    _run(_theirs)
