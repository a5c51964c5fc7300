"""C++ and CUDA that a side builds as it runs. The instrumentation uses this too, so nothing here imports torch."""
