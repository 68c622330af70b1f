"""Finds the cause of a failure in the log of trtexec, Polygraphy or a Python program."""
