"""Make a GPU kernel of a big repository faster, with a verdict you can trust."""

__version__ = "0.1.0"
