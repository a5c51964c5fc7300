"""Support for each kernel language."""
