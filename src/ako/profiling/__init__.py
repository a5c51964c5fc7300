"""Files that other programs write: profiles, traces, and a model's times and images."""
