"""The correctness checks: planning inputs, mutating them, and comparing results."""
