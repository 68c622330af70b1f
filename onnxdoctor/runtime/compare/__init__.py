"""Comparison of a model's or an engine's outputs with golden outputs."""
