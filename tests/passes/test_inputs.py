"""--shape, --value and --input-type."""

import numpy as np
import onnx
import pytest

from onnxdoctor.commands.fix import Validation, fix_model
from onnxdoctor.config.options import parse_options
from onnxdoctor.errors import UsageError
from tests.transforms.harness import parse

MODEL = """g (uint8[n,h,w,3] "image:0", float gain, int64[1] extra) => (float[n,3,h,w] y) {
    planar = Transpose<perm = [0, 3, 1, 2]>("image:0")
    real = Cast<to = 1>(planar)
    y = Mul(real, gain)
}"""


def fix(tmp_path, **options):
    path = tmp_path / "fixed.onnx"
    options = parse_options(target=["rtx"], **options)
    result = fix_model(parse(MODEL, 17), path, options, validation=Validation(build=False))
    assert result.comparison.status == "same" and not result.undone
    return result, onnx.load(path).graph


def test_a_shape_reaches_the_outputs(tmp_path):
    _, graph = fix(tmp_path, shapes=["image:0:1x4x5x3"])
    assert [d.dim_value for d in graph.output[0].type.tensor_type.shape.dim] == [1, 3, 4, 5]


def test_a_value_takes_the_input_away_and_says_so(tmp_path):
    result, graph = fix(tmp_path, values=["gain=0.5"])
    assert [value.name for value in graph.input] == ["image:0", "extra"]
    assert onnx.numpy_helper.to_array(graph.initializer[0]) == np.float32(0.5)
    assert result.interface == ("the input 'gain' was removed",)


def test_a_new_type_leaves_none_of_the_old_inside(tmp_path):
    result, graph = fix(tmp_path, input_types=["image:0:float32"])
    assert [node.op_type for node in graph.node] == ["Transpose", "Cast", "Mul"]
    assert [d.dim_param for d in graph.input[0].type.tensor_type.shape.dim] == ["n", "h", "w", ""]
    assert result.interface == ("the input 'image:0' is now FLOAT, not UINT8",)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"shapes": ["imag:0:1x4x5x3"]}, "Did you mean 'image:0'"),
        ({"shapes": ["image:0:1x4x5x4"]}, r"does not fit .* \[n,h,w,3\]"),
        ({"shapes": ["image:0:-1x4x5x3"]}, "--min-shape"),
        ({"shapes": ["1x4"]}, "NAME:SIZES"),
        ({"values": ["extra=0.5"]}, "does not fit"),
        ({"values": ["gain=1,2"]}, "does not fit"),
        ({"input_types": ["gain:flaot16"]}, "Did you mean 'float16'"),
    ],
)
def test_a_wrong_option_writes_nothing(tmp_path, options, says):
    with pytest.raises(UsageError, match=says):
        fix(tmp_path, **options)
    assert list(tmp_path.iterdir()) == []
