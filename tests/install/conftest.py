import shutil
import subprocess
import sys

import pytest

from tests.install.support import git
from tests.runner import ROOT

SHIPPED = [
    "onnxdoctor",
    "rules",
    "fixtures",
    "pyproject.toml",
    "README.md",
    "LICENSE",
    ".pre-commit-hooks.yaml",
]


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The working tree as a git repository of its own, so that uncommitted changes are tested."""
    if not shutil.which("git"):
        pytest.skip("needs git")
    probe = [sys.executable, "-m", "pip", "download", "--no-deps", "--retries=1", "setuptools"]
    if subprocess.run(probe, cwd=tmp_path_factory.mktemp("probe"), capture_output=True).returncode:
        pytest.skip("needs pip and a package index")
    folder = tmp_path_factory.mktemp("repository")
    for name in SHIPPED:
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(ROOT / name, folder)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Everything")
    return folder
