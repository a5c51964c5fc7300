"""Cases, and the spellings of dtypes in them."""

import math
from typing import Any

Case = dict[str, Any]

_SPELLINGS = {
    "bfloat16": "bf16",
    "float16": "fp16 f16 half",
    "float32": "fp32 f32 float",
    "float64": "fp64 f64 double",
    "float8_e4m3fn": "fp8_e4m3 fp8_e4m3fn float8_e4m3 fp8e4m3",
    "float8_e5m2": "fp8_e5m2 fp8e5m2",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "complex64": "cfloat",
    "complex128": "cdouble",
} | dict.fromkeys(
    ("bool", "int8", "uint8", "uint16", "uint32", "uint64", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"), ""
)
DTYPES = tuple(_SPELLINGS)
_CANONICAL = {spelling: name for name, others in _SPELLINGS.items() for spelling in (name, *others.split())}
_SHORT = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32", "float64": "fp64", "float8_e4m3fn": "fp8_e4m3"}


def dtype_name(text: str) -> str | None:
    """Return torch's name for the dtype that `text` spells, if it spells one."""
    return _CANONICAL.get(text.strip().lower().removeprefix("torch."))


def is_size(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def volume(case: Case) -> int:
    return math.prod(filter(is_size, case.values()))


def describe(case: Case) -> str:
    """Return a case in full, such as `rows=38 hidden=4096 dtype=bfloat16`. Seeds depend on this text."""
    return " ".join(f"{key}={value}" for key, value in case.items()) or "(no parameters)"


def label(case: Case) -> str:
    """Return a case's name in tables, such as `rows=38 hidden=4096 bf16`."""
    words = [f"{key}={value}" for key, value in case.items() if key != "dtype"]
    if dtype := case.get("dtype"):
        words.append(_SHORT.get(str(dtype), str(dtype)))
    return " ".join(words) or "default"
