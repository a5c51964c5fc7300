"""Private APIs of torch and Triton."""
