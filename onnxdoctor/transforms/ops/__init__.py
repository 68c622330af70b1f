"""Rewrites, in files by operator. `transforms.rewrite` loads every module here."""
