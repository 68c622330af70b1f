"""The rule registry, and the loops that check and fix."""
