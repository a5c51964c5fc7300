"""What can be told from Python and C++ sources without running them."""
