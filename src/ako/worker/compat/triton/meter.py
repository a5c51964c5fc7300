"""Counts the interpreter's loads and stores, and reports their addresses."""

import math
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Meter:
    limit: float = math.inf
    on_access: Callable[[int, int, bool], None] = lambda low, high, writing: None
    cost: float = 0.0
    at_launch: float = 0.0


current = Meter()
