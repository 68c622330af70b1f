"""The mainline releases affected, for one small model per limit, and the fix of each.

No mainline release runs here, so the expected ranges are those read from the parsers' source.
"""

from dataclasses import dataclass

import pytest

from onnxdoctor.commands.check import check_model
from onnxdoctor.config.options import parse_options
from onnxdoctor.targets import MAINLINE, NONE, describe, in_order, releases
from tests.transforms.harness import assert_same, fixed, parse

IMAGE = "float[1,2,4,4] x"
WEIGHTS = """
    int64[1] one = {1}, int64[1] two = {2}, int64[1] zero = {0}, int64 last = {-1},
    float limit = {2},
    int64[8] around = {0, 0, 1, 1, 0, 0, 1, 1}, int64[4] sides = {1, 1, 1, 1}, int64[2] hw = {2, 3},
    float[4] twice = {1, 1, 2, 2}, int64[4] sizes = {1, 2, 6, 7}, float[0] none = {},
    float[2] pair = {1, 2}, float[2,2,1,1] kernel = {1, 2, 3, 4}, int64[2,1] rows = {0, 0}
"""


@dataclass
class Limit:
    opset: int
    inputs: str
    nodes: str
    rejected: str = ""
    wrong: str = ""
    output: str = "float"
    fixable: bool = True

    @property
    def model(self):
        graph = f"g ({self.inputs}) => ({self.output}[] y) <{WEIGHTS}> {{ {self.nodes} }}"
        model = parse(graph, self.opset)
        used = {name for node in model.graph.node for name in node.input}
        for weight in [each for each in model.graph.initializer if each.name not in used]:
            model.graph.initializer.remove(weight)
        return model


def resize(mode, transformation, inputs="none, twice", more=""):
    attributes = f'mode = "{mode}", coordinate_transformation_mode = "{transformation}"{more}'
    return f"y = Resize<{attributes}>(x, {inputs})"


FLOOR, SIZES = ', nearest_mode = "floor"', "none, none, sizes"
MASK = "m = Less(x, limit)"
LIMITS = {
    "unsqueeze axes": Limit(13, IMAGE, "a = Identity(one) y = Unsqueeze(x, a)", "7.0-10.6"),
    "sum axes": Limit(13, IMAGE, "a = Mul(one, one) y = ReduceSum(x, a)", "8.0-", "7.0-7.2"),
    "slice axes": Limit(11, IMAGE, "a = Identity(one) y = Slice(x, zero, one, a)", "7.0-10.2"),
    "cumsum axis": Limit(11, IMAGE, "a = Identity(last) y = CumSum(x, a)", "7.0-10.7"),
    "clip bound": Limit(11, IMAGE, "a = Identity(limit) y = Clip(x, , a)", "7.0-8.0"),
    "conv bias": Limit(11, IMAGE, "a = Identity(pair) y = Conv(x, kernel, a)", "7.0-8.4"),
    "quantized bias": Limit(
        13,
        IMAGE,
        "q = Constant<value = int8[2] {3, -4}>() z = Constant<value = int8 {0}>() "
        "a = DequantizeLinear(q, limit, z) y = Conv(x, kernel, a)",
        "7.0-8.4",
    ),
    "deconv kernel": Limit(11, IMAGE, "a = Neg(kernel) y = ConvTranspose(x, a)", "7.0-7.2"),
    "topk count": Limit(11, IMAGE, "a = Identity(two) y, i = TopK(x, a)", "7.0-8.5"),
    "topk smallest": Limit(11, IMAGE, "y, i = TopK<largest = 0>(x, two)", wrong="7.0-8.4"),
    "topk integers": Limit(11, "int32[5] x", "y, i = TopK(x, two)", "7.0-8.5", "", "int32", False),
    "float range": Limit(
        11, "float[2] x", "a = Neg(limit) r = Range(a, limit, limit) y = Add(x, r)", "7.0-8.2"
    ),
    "bool slice": Limit(11, IMAGE, f"{MASK} y = Slice(m, zero, one, one)", "7.1-7.2", "", "bool"),
    "bool gather": Limit(11, IMAGE, f"{MASK} y = Gather(m, zero)", "7.1-8.4", "", "bool"),
    "integer abs": Limit(11, "int32[9] x", "a = Abs(x) y = Neg(a)", "7.1-7.2", "", "int32"),
    "integer power": Limit(13, IMAGE, "y = Pow(x, two)", "7.1-10.7"),
    "pad mode": Limit(11, IMAGE, 'y = Pad<mode = "reflect">(x, around)', "7.0-8.0"),
    "pad value": Limit(11, IMAGE, "y = Pad(x, around, limit)", "7.0-8.0"),
    "pad wrap": Limit(19, IMAGE, 'y = Pad<mode = "wrap">(x, around)', "7.0-8.6"),
    "pad axes": Limit(18, IMAGE, "y = Pad(x, sides, , hw)", "7.0, 8.5-8.6", "7.1-8.4"),
    "scatter add": Limit(
        16,
        "float[3] x",
        'y = ScatterND<reduction = "add">(x, rows, pair)',
        "7.0-7.2, 10.0-",
        "8.0-8.6",
    ),
    "resize scales": Limit(
        11,
        IMAGE,
        "a = Identity(twice) " + resize("linear", "half_pixel", "none, a"),
        "7.0-8.2",
    ),
    "resize cubic": Limit(11, IMAGE, resize("cubic", "half_pixel"), "7.0-8.4"),
    "resize rounding": Limit(11, IMAGE, resize("nearest", "asymmetric"), "7.0-7.2", "7.1"),
    "resize nearest": Limit(11, IMAGE, resize("nearest", "asymmetric", more=FLOOR), wrong="7.1"),
    "resize asymmetric": Limit(11, IMAGE, resize("linear", "asymmetric"), wrong="7.1-7.2"),
    "resize to sizes": Limit(11, IMAGE, resize("linear", "asymmetric", SIZES), "7.2", "7.1"),
    "resize corners": Limit(11, IMAGE, resize("linear", "align_corners"), "7.0, 7.2"),
    "resize symmetric": Limit(19, IMAGE, resize("linear", "half_pixel_symmetric"), "7.0-"),
    "resize opset 10": Limit(10, IMAGE, 'y = Resize<mode = "linear">(x, twice)', wrong="7.1-7.2"),
    "resize antialias": Limit(
        18, IMAGE, resize("linear", "half_pixel", more=", antialias = 1"), "7.0, 10.0-", "7.0-8.6"
    ),
    "resize axes": Limit(
        18, IMAGE, resize("linear", "half_pixel", ", pair", ", axes = [2, 3]"), "7.0", "7.0-8.6"
    ),
}
each_limit = pytest.mark.parametrize("limit", LIMITS.values(), ids=list(LIMITS))


@each_limit
def test_the_releases_affected(limit):
    found = {"refused": NONE, "wrong": NONE}
    for finding in check_model(limit.model, parse_options(target=["all"])).findings:
        if finding.severity == "error":
            found[finding.effect] |= MAINLINE.intersection(finding.releases)
    assert describe(found["refused"]) == describe(releases(limit.rejected))
    assert describe(found["wrong"]) == describe(releases(limit.wrong))


@pytest.mark.parametrize(
    "limit", [pytest.param(limit, id=name) for name, limit in LIMITS.items() if limit.fixable]
)
def test_the_fix_on_the_newest_release_affected(limit):
    target = in_order(releases(limit.wrong) or releases(limit.rejected))[-1]
    assert_same(limit.model, fixed(limit.model, target))
