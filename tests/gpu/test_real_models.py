"""Faults planted in a published model, and a fixed one, on the GPU."""

import numpy as np
import onnx
import pytest

from onnxdoctor.commands.fix import fix_model
from onnxdoctor.commands.reduce import reduce_model
from onnxdoctor.commands.verify import verify_model
from onnxdoctor.config.options import parse_options
from tests.runtime.support import parse

BATCH_OF_ONE = parse_options(opt_shapes=["serving_default_input_2:0:1x43844x1"])
# Without its `upper` attribute, the parser keeps the lower triangle.
TRILU = "[planted] after = Trilu(before)"
# A normalization in FP16, whose squares pass 65504.
OVERFLOW = """
    gain = Constant<value_float = 20000.0>()
    loud = Mul(before, gain)
    narrow = Cast<to = 10>(loud)
    [planted] squares = Mul(narrow, narrow)
    mean = ReduceMean<axes = [-1]>(squares)
    root = Sqrt(mean)
    unit = Div(narrow, root)
    after = Cast<to = 1>(unit)
"""


def plant_fault(source, text, path):
    model = onnx.load(source)
    nodes = model.graph.node
    assert len(nodes) >= 200
    middle = next(i for i in range(len(nodes) // 2, len(nodes)) if nodes[i].op_type == "Transpose")
    planted = parse(f"g (float before) => (float after) {{ {text} }}").graph.node
    planted[-1].output[0], nodes[middle].output[0] = nodes[middle].output[0], "before"
    for node in reversed(planted):
        nodes.insert(middle + 1, node)
    onnx.save(model, path)
    return path


def test_the_model_is_correct_as_published(real_model):
    result = verify_model(real_model("basic_pitch"))
    print(result.summary)
    assert result.verdict == "pass", result


@pytest.mark.parametrize("fault", [TRILU, OVERFLOW], ids=["trilu", "fp16-overflow"])
def test_a_planted_fault_is_located(fault, real_model, tmp_path):
    path = plant_fault(real_model("basic_pitch"), fault, tmp_path / "planted.onnx")
    result = verify_model(path, BATCH_OF_ONE)
    assert result.verdict == "fail"
    print(result.divergence.runs, "builds:", result.divergence.detail)
    assert (result.divergence.status, result.divergence.node) == ("located", "planted")


def test_a_wrong_engine_is_reduced_to_the_node(real_model, tmp_path):
    path = plant_fault(real_model("basic_pitch"), TRILU, tmp_path / "planted.onnx")
    result = reduce_model(path, tmp_path / "small.onnx", BATCH_OF_ONE)
    assert (result.failure, result.nodes) == ("wrong", (("planted", "Trilu"),))
    assert list(np.load(result.feed)) == ["before"]
    assert verify_model(result.output).verdict == "fail"


@pytest.mark.parametrize(
    "options",
    [
        {"shapes": ["input:1x576", "state:2x1x128"], "values": ["sr=16000"]},
        {"min_shapes": ["input:1x288,state:2x1x128"], "max_shapes": ["input:4x576,state:2x4x128"]},
        {},
    ],
    ids=["frozen", "profile", "as-is"],
)
def test_fixed_silero_vad_matches_the_original(options, real_model, tmp_path):
    original, fixed = real_model("silero_vad_v6_2"), tmp_path / "fixed.onnx"
    assert fix_model(original, fixed, parse_options(**options)).succeeded
    profile = {key: value for key, value in options.items() if key.startswith("m")}
    result = verify_model(fixed, parse_options(**profile), reference=[original])
    print([(check.name, check.status, check.largest_absolute) for check in result.outputs])
    assert result.verdict == "pass", result
