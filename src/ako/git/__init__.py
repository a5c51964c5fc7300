"""Git repositories, URLs and patches."""
