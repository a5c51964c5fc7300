"""Turns a model's recorded calls of a kernel into a harness that makes them again."""
