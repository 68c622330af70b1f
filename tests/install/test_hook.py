"""The hook under the real pre-commit, configured as docs/ci.md shows."""

import re
import sys

from tests.install.support import call, git
from tests.runner import GOOD, MISH, ROOT, save

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def test_the_hook_stops_only_a_bad_model(repository, tmp_path):
    project, home = tmp_path / "models", {"PRE_COMMIT_HOME": str(tmp_path / "cache")}
    project.mkdir()
    git(project, "init")
    example = re.search(r"```yaml\n(repos:.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)[1]
    revision = git(repository, "rev-parse", "HEAD").stdout.strip()
    example = re.sub(r"repo: .*", f"repo: {repository.as_uri()}", example)
    (project / ".pre-commit-config.yaml").write_text(
        re.sub(r"rev: .*", f"rev: {revision}", example)
    )
    call(sys.executable, "-m", "pre_commit", "install", "--install-hooks", cwd=project, **home)

    def commit():
        git(project, "add", ".")
        return git(project, "commit", "--quiet", "-m", "Add a model", check=False, **home)

    save(project / "good.onnx", GOOD)
    passed = commit()
    assert (passed.returncode, "Passed" in passed.stdout) == (0, True), passed.stdout
    assert "good.onnx" not in passed.stdout
    assert "target" not in passed.stdout

    (project / "pointer.onnx").write_text(POINTER)
    skipped = commit()
    assert (skipped.returncode, "skipped: pointer.onnx is a Git LFS" in skipped.stdout) == (0, True)

    save(project / "my model.ONNX", MISH)
    stopped = commit()
    assert (stopped.returncode, "Mish node 'mish'" in stopped.stdout) == (1, True), stopped.stdout

    # The hook's environment has just the declared dependencies: no TensorRT, and enough for `fix`.
    [environment] = (tmp_path / "cache").glob("*/py_env-*")
    assert not list(environment.rglob("tensorrt*-info"))
    program = environment / ("Scripts" if sys.platform == "win32" else "bin") / "onnxdoctor"
    fixed = call(
        program, "fix", "my model.ONNX", "-o", "my model.ONNX", "--target", "8.6", cwd=project
    )
    assert "same outputs" in fixed.stdout
    assert "not built" in fixed.stdout
    assert commit().returncode == 0
