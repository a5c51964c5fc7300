"""Runs child processes for the stages: workers, and the user's own commands under instrumentation."""
