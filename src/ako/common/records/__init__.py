"""Frozen records: what the stages return, what the worker is told, and what is stored."""
