"""Rewrites, in files by operator. `transforms.rewrite` finds every module here."""
