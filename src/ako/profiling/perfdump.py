"""Parses SGLang's perf dump."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ako.common.errors import SetupError

_HINT = "Have the model write SGLang's perf dump to the file $AKO_PERF_DUMP, or give validate.model a json or regex."


@dataclass(frozen=True)
class PerfDump:
    denoise_ms: float | None
    total_ms: float | None


def _milliseconds(value: Any) -> float:
    value = value.get("duration_ms") if isinstance(value, dict) else value
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise SetupError(f"The perf dump has {value!r} where a time in milliseconds belongs.", _HINT)
    return float(value)


def _is_denoise(step: Any) -> bool:
    name = str(step.get("name", "")) if isinstance(step, dict) else ""
    return name.endswith(("DenoisingStage", "RefinementStage")) and not name.endswith("BeforeDenoisingStage")


def _listed(data: dict[str, Any], key: str) -> list[Any]:
    value = data.get(key) or []
    if not isinstance(value, list):
        raise SetupError(f"The perf dump's {key} is not a list.", _HINT)
    return value


def read(path: Path) -> PerfDump:
    try:
        data = json.loads(path.read_bytes())
    except FileNotFoundError as error:
        raise SetupError("The model's command wrote no perf dump.", _HINT) from error
    except ValueError as error:
        raise SetupError(f"The perf dump is not JSON: {error}.", _HINT) from error
    if not isinstance(data, dict):
        raise SetupError("The perf dump is not a JSON object.", _HINT)
    stages = sum(_milliseconds(step) for step in _listed(data, "steps") if _is_denoise(step))
    denoise = stages or sum(_milliseconds(step) for step in _listed(data, "denoise_steps_ms"))
    total = _milliseconds(data.get("total_duration_ms") or 0)
    if not denoise and not total:
        raise SetupError("The perf dump has no denoising stage, denoise_steps_ms or total_duration_ms.", _HINT)
    return PerfDump(denoise or None, total or None)
