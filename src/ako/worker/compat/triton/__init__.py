"""Triton without a GPU: the interpreter, and compiling for a GPU that is not there."""
