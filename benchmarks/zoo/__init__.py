"""Real exports, from `check` to a timed engine."""
