"""The workarounds for engines that TensorRT-RTX 1.4 gets wrong."""

import pytest

from onnxdoctor.commands.fix import Validation, fix_model
from onnxdoctor.commands.verify import verify_model
from onnxdoctor.targets import releases
from onnxdoctor.targets.bugs import load_bugs
from tests.fixture import FIXTURES, Fixture

NAMES = [
    f"known-bug/bad_{bug.id.replace('-', '_')}"
    for bug in load_bugs()
    if bug.fix and bug.releases == releases("rtx-1.4")
]


@pytest.mark.parametrize("name", [*NAMES, "grouped-conv-kernels/bad"])
def test_the_fixed_example_is_a_right_engine(name, tmp_path):
    example, fixed = Fixture(FIXTURES / f"{name}.onnxtxt"), tmp_path / "fixed.onnx"
    original, options = example.saved(tmp_path), example.options("options")
    # Unverified, or the search would cover for a fix that does not work.
    assert fix_model(original, fixed, options, validation=Validation(False, False)).changes
    result = verify_model(fixed, options, reference=[original])
    assert result.verdict == "pass", result.summary
