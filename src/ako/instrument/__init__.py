"""Instrumentation, which runs inside a user's own program.

It starts before torch is imported, and must not import it first.
"""
