"""Static analysis of Python and C++ sources."""
