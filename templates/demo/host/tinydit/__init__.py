"""A small diffusion transformer."""
