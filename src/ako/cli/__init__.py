"""The command line: arguments in `commands`, and everything that prints in `output`."""
