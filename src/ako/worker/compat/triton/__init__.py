"""Triton without a GPU: the interpreter, and compiling for a card that is not there."""
