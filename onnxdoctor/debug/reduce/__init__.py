"""Shrink a model that fails to the few nodes that fail in the same way."""
