"""Paths as CI services want them."""

import os
from pathlib import Path


def to_repository_path(path: str) -> Path:
    """Relative to the checkout, whichever folder the job runs in; absolute if outside it."""
    top = Path(os.environ.get("GITHUB_WORKSPACE") or Path.cwd())
    whole = Path(os.path.normpath(Path(path).absolute()))
    return whole.relative_to(top) if whole.is_relative_to(top) else whole
