import ast
import random

from ako.importers import arithmetic


def test_arithmetic_agrees_with_python_and_runs_nothing():
    generator, known = random.Random(0), {"a": 12, "b": 5}

    def expression(depth):
        if not depth:
            return generator.choice(["a", "b", str(generator.randrange(9))])
        return f"({expression(depth - 1)} {generator.choice(['+', '-', '*', '//', '%', '/'])} {expression(depth - 1)})"

    for text in (expression(generator.randrange(4)) for _ in range(500)):
        try:
            expected = eval(text, {}, known)
        except ZeroDivisionError:
            expected = None
        assert arithmetic.value(ast.parse(text, mode="eval").body, known) == expected
    for text in ("__import__('os')", "9 ** 9 ** 9", "a.real", "c", "a / b", "b - a", "(" * 999, "True", ""):
        assert arithmetic.size(text, known) is None
