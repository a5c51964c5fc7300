"""The stages, a module or package for each command. A stage takes a task and returns a record; it never prints."""
