"""Reads profiles, traces and a model's reported times, and diagnoses bottlenecks."""
