"""Drives a coding agent: it edits, and ako judges."""

from ako.stages.loop.rounds import run

__all__ = ["run"]
