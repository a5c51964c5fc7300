"""The machine: child processes, GPUs, tools and ako's installed files."""
