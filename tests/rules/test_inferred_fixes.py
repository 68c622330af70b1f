"""For a mainline target, `fix` rewrites what TensorRT-RTX is known to reject or get wrong."""

import pytest

from onnxdoctor.commands.fix import Validation, fix_model
from onnxdoctor.linter.registry import find_rule
from onnxdoctor.passes.pipeline import FixFlags
from tests.fixture import load_fixtures

# A source shows that the release lacks the limit, or so does the nearest TensorRT-RTX.
LIFTED = {
    "10.3": "strided-volume-upsampling/bad window-limits/bad trailing-omission/bad-part "
    "operator-form/bad-slice-without-axes grouped-conv-kernels/bad",
    "11.5": "strided-volume-upsampling/bad window-limits/bad constant-input/bad-cast-axes "
    "grouped-conv-kernels/bad",
}


def get_name(fixture):
    return f"{fixture.rule}/{fixture.path.stem}"


def is_exact_on_rtx(fixture):
    family = type(find_rule(fixture.rule)).__module__.split(".")[-2]
    return (
        family in ("operators", "wrong_results")
        and any(name.startswith("rtx") for name in fixture.options("options").target)
        and fixture.header["fix"] == "exact"
        and not fixture.header["finding"].startswith("note")
    )


@pytest.mark.parametrize("target", LIFTED)
@pytest.mark.parametrize(
    "fixture", list(filter(is_exact_on_rtx, load_fixtures("bad*"))), ids=get_name
)
def test_fix_rewrites_it_unless_the_release_lacks_the_limit(fixture, target, tmp_path):
    options = fixture.options("options", "fix options").update(target=[target])
    path, fixed = fixture.saved(tmp_path), tmp_path / "fixed.onnx"
    result = fix_model(path, fixed, options, FixFlags(), Validation(build=False))
    assert result.succeeded and not result.undone, result.undone
    assert bool(result.changes) != (get_name(fixture) in LIFTED[target].split())
    if result.changes:
        assert result.comparison.status == ("not-run" if "compare" in fixture.header else "same")
    left = [f for f in result.remaining.findings if f.rule == fixture.rule]
    assert all(finding.severity == "note" for finding in left), left
