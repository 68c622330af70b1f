"""The rule registry, and the loops that run the rules and apply their fixes."""
