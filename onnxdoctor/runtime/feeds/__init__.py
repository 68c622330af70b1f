"""Feeds, the inputs to run a model with: the user's own, or generated ones that are valid."""
