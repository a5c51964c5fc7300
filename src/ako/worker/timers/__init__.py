"""Timers, and the paired sampling that drives them."""
