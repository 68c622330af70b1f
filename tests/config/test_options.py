from pathlib import Path

import numpy as np
import pytest

from onnxdoctor.api import Keywords
from onnxdoctor.config.options import OPTIONS, Options, parse_options
from onnxdoctor.config.resolve import resolve_options
from onnxdoctor.errors import UsageError
from onnxdoctor.ir import types

NAMES = ["a:1,b", "input:0", "x=1;y", " spaced ", "'quoted'", "it's", "[0]"]


@pytest.mark.parametrize(
    ("given", "shapes"),
    [
        ("x:1x3x8", {"x": (1, 3, 8)}),
        ("'input:0':1X3X8", {"input:0": (1, 3, 8)}),
        ("input:0:1,3,8", {"input:0": (1, 3, 8)}),
        ('"a:1x2,b:0:3"', {"a": (1, 2), "b:0": (3,)}),
        ("\ufeffx:[1, 3]\r", {"x": (1, 3)}),
        ("x=1x3; y=2", {"x": (1, 3), "y": (2,)}),
        ('x:"1 3 8"', {"x": (1, 3, 8)}),
        ("'a:1,b':2x3", {"a:1,b": (2, 3)}),
        (["x:scalar", "y:4"], {"x": (), "y": (4,)}),
        (
            {"x": np.array([2, 3]), "y": "2X3", "z": (), "w": 4},
            {"x": (2, 3), "y": (2, 3), "z": (), "w": (4,)},
        ),
    ],
)
def test_shapes_as_given(given, shapes):
    assert parse_options(shapes=given).shapes == shapes


@pytest.mark.parametrize("name", NAMES)
def test_a_key_is_the_name_as_it_is(name, project):
    given = parse_options(shapes={name: (2, 3)}, input_types={name: np.dtype("float16")})
    options = resolve_options(given.update(values={name: np.int64(7)}), None)
    assert (options.shapes, options.values) == ({name: (2, 3)}, {name: 7})
    assert options.input_types == {name: types.FLOAT16}

    Path("onnxdoctor.toml").write_text(f'max-shapes = {{ "{name}" = [2, 3] }}')
    assert resolve_options(Options(), None).profile.max == {name: (2, 3)}


def test_the_next_command_repeats_what_was_typed():
    options = parse_options(shapes=["x=1,3"], max_shapes={"a:1,b": (2, 3)}, ignore="cycle")
    assert options.arguments == ("--shape", "x=1,3", "--max-shape", "'a:1,b':2x3")
    assert options.without_inputs().arguments == options.arguments[2:]
    assert parse_options(max_shapes=options.arguments[3]).max_shapes == options.max_shapes


@pytest.mark.parametrize(
    "given", [{"shapes": {"x": (1.5,)}}, {"shapes": ""}, {"values": {"x": []}}, {"target": 8}]
)
def test_a_wrong_value_is_a_usage_error(given):
    with pytest.raises(UsageError, match="takes"):
        parse_options(**given)


def test_every_keyword_is_an_option():
    assert Keywords.__annotations__.keys() == OPTIONS.keys() - {"severity", "strict"}
