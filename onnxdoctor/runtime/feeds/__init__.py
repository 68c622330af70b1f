"""Feeds, the inputs to run a model with: the user's own, or generated ones that are valid."""

from onnxdoctor.runtime.feeds.loading import load_feeds  # TEMP

__all__ = ["load_feeds"]  # TEMP
