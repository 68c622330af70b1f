"""Inputs to run a model with: the user's own, or seeded ones that are valid for the model."""

from onnxdoctor.runtime.feeds.loading import load_feeds

__all__ = ["load_feeds"]
