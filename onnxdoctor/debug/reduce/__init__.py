"""Reduces a failing model to the few nodes that fail in the same way."""
