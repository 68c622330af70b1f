"""A seeded generator of small networks with If, Loop and Scan as exporters write them.

Each is a row of blocks, at least one of them control flow, whose bodies are rows of blocks too.
Most have dynamic axes, and a profile with a range on each.
"""

import random
from collections.abc import Iterator

from onnx import helper

from benchmarks.builds import Case
from benchmarks.graphs.networks import branches, layers, loops  # noqa: F401
from benchmarks.graphs.networks.scope import CONTROL_FLOW, FLOAT, INT64, Scope, Value
from onnxdoctor.core.profile import Profile

OPSETS = (11, 12, 13, 13, 15, 16, 17, 17, 18, 18, 19, 20, 21, 23, 24)


def draw(seed: str) -> Case:
    rng = random.Random(seed)
    s = Scope(rng, rng.choice(OPSETS), *(rng.random() < p for p in (0.5, 0.8, 0.6)))
    names = s.pick("B", "BT", "BT", "BT", "BTS")
    ranges = {name: _draw_range(s) for name in names if s.chance(0.7)}
    dims = (*(name if name in ranges else s.pick(1, 2, 3, 5) for name in names), s.pick(4, 6, 8))
    x = Value(s.model_input(FLOAT, dims), dims)
    x = s.blocks(x, 1) if s.chance() else x
    x = s.block(x, CONTROL_FLOW)
    results = [s.blocks(x) if s.chance(0.7) else x]
    results += [s.pick(*s.visible[1:])] if s.visible[1:] and s.chance(0.2) else []
    outputs = [helper.make_tensor_value_info(s.Identity(y), FLOAT, dims) for y in results]
    opsets = [helper.make_opsetid("", s.opset)]
    model = helper.make_model(
        helper.make_graph(s.nodes, "main", s.model_inputs, outputs, s.initializers),
        opset_imports=opsets,
        ir_version=max(7, helper.find_min_ir_version_for(opsets)),
    )
    shapes = [tuple(ranges[d][i] if d in ranges else d for d in dims) for i in range(3)]
    profile = Profile(*({s.model_inputs[0].name: shape} if ranges else {} for shape in shapes))
    counts = [each.name for each in s.model_inputs if each.type.tensor_type.elem_type == INT64]
    return Case(seed, model, profile, dict.fromkeys(counts, (3,)))


def _draw_range(s: Scope) -> tuple[int, int, int]:
    return s.pick((1, 1, 4), (1, 2, 4), (1, 3, 7), (2, 4, 6))


def generate(seed: int, count: int) -> Iterator[Case]:
    """The first `count` networks of a seed. A longer run begins with the same ones."""
    return (draw(f"{seed}-{index}") for index in range(count))
