"""Builds an engine, runs it, and compares its outputs with the reference."""
