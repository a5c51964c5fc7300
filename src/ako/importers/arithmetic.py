"""Evaluates the size expressions of a problem without running any of its code."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_LARGEST = 1 << 63


def value(node: ast.AST, known: Mapping[str, float]) -> float | None:
    """Evaluate arithmetic on numbers and known names. Returns None for anything else."""
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool):
            return number
        case ast.Name(name):
            return known.get(name)
        case ast.UnaryOp(sign, operand):
            parts: list[float | None] = [value(operand, known)]
            kind: type = type(sign)
        case ast.BinOp(left, joint, right):
            parts, kind = [value(left, known), value(right, known)], type(joint)
        case _:
            return None
    if None in parts or kind not in _OPERATORS or (kind in (ast.Pow, ast.LShift) and (parts[1] or 0) > 64):
        return None
    try:
        result = _OPERATORS[kind](*parts)
    except (ArithmeticError, TypeError, ValueError):
        return None
    return result if isinstance(result, int | float) and abs(result) < _LARGEST else None


def size(text: str, known: Mapping[str, float]) -> int | None:
    try:
        found = value(ast.parse(text.strip(), mode="eval").body, known)
    except (SyntaxError, ValueError, RecursionError):
        return None
    return int(found) if found is not None and found >= 0 and float(found).is_integer() else None
