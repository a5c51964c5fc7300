"""C++ and CUDA that a side builds as it runs. Only the standard library is used here."""
