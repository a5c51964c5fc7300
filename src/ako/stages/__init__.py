"""One file for each stage. A stage takes a task and returns a record; it never prints."""
