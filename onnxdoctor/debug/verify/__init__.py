"""Build an engine, run it, and hold its outputs against the right ones."""
