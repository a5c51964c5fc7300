"""The search for launch parameters."""
