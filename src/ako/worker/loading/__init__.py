"""Loads several versions of one host into one process."""
