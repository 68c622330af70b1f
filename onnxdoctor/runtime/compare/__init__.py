"""Comparing the outputs of two runs."""
