"""Guards on a call: its memory, its threads, what it patches and which lines it runs."""
