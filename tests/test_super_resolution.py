"""A net that works at 1x3x640x360, and dies with an illegal memory access at batch 2."""

import numpy as np
import onnx
import pytest

from onnxdoctor.commands.check import check_model
from onnxdoctor.config.options import parse_options

GRAPH = """<ir_version: 8, opset_import: ["" : 13]>
g (float[batch,3,height,width] image) => (float[batch,3,tall,wide] large)
<float[4] four = {1, 1, 4, 4}, float[4] twice = {1, 1, 2, 2}> {
  [head] features = Conv<pads=[1,1,1,1]>(image, w_head)
  [up4] middle = Resize(features, , four)
  [body] refined = LeakyRelu(middle)
  [up8] full = Resize(refined, , twice)
  [tail] large = Conv<pads=[1,1,1,1]>(full, w_tail)
}"""


def volume_findings(target, **options):
    model = onnx.parser.parse_model(GRAPH)
    for name, shape in (("w_head", (128, 3, 3, 3)), ("w_tail", (3, 128, 3, 3))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, "f"), name))
    findings = check_model(model, parse_options(target=[target], **options)).findings
    return [finding for finding in findings if finding.rule == "tensor-volume"]


@pytest.mark.parametrize(
    "options",
    [
        {"shapes": ["image:2x3x640x360"]},
        {"opt_shapes": ["image:1x3x640x360"], "max_shapes": ["image:2x3x640x360"]},
    ],
)
def test_batch_of_two_is_past_the_limit(options):
    (finding,) = volume_findings("8.6", **options)
    assert (finding.severity, finding.node) == ("error", "up8")
    assert "[2,128,5120,2880] has 3,774,873,600" in finding.message
    assert "the largest batch that fits is 1" in finding.message
    # 'refined' and 'full' are alive together, beside the input.
    peak = 4 * 2 * 640 * 360 * (3 + 128 * 16 + 128 * 64) / 2**30
    assert f"about {peak:.1f} GiB" in finding.message
    assert not volume_findings("rtx", **options)


def test_batch_of_one_fits():
    assert not volume_findings("8.6", shapes=["image:1x3x640x360"])
