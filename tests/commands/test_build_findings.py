"""What a refusal by the real TensorRT counts for."""

import pytest

import onnxdoctor
from onnxdoctor.runtime import tensorrt
from tests.runner import CUSTOM, model

INSTALLED = tensorrt.find_installed("rtx")
pytestmark = pytest.mark.skipif(
    not (INSTALLED and INSTALLED.rtx), reason="TensorRT-RTX is not installed"
)
NON_ZERO = "g (float[2,3] x) => (int64[2,n] y) { [find] y = NonZero(x) }"


def outcome(graph, **options):
    result = onnxdoctor.check(model(graph), build=True, **options)
    assert result.build.status == "refused"
    (finding,) = [finding for finding in result.findings if finding.rule == "build-failed"]
    return result.verdict, finding.severity, finding.node


def test_a_refusal_by_the_target_is_an_error_on_its_node():
    assert outcome(CUSTOM, target=INSTALLED.release) == ("fail", "error", "blur")


def test_a_plugin_that_was_only_named_is_not_held_against_the_model():
    assert outcome(CUSTOM, target=INSTALLED.release, plugins=["Blur"]) == ("pass", "note", "blur")


@pytest.mark.skipif(tensorrt.find_installed("10.3") != INSTALLED, reason="mainline would build it")
def test_a_limit_of_the_stand_in_is_not_held_against_the_model():
    assert outcome(NON_ZERO, target="10.3") == ("pass", "note", "find")
