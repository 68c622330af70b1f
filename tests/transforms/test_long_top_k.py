"""TopK in stages, against one TopK."""

import numpy as np
import pytest

from onnxdoctor.ir.importer import load_model
from onnxdoctor.transforms.long_top_k import select_best
from tests.transforms.harness import apply_rewrite, parse, run


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "lengths", [(100,), (20_001,), (20_001, 30, 999), (300_007,), (70, 300_007, 20_000)]
)
def test_stages_select_what_one_top_k_does_and_keep_its_ties(lengths, dynamic):
    k, rng, count = 30, np.random.default_rng(0), range(len(lengths))
    inputs = ", ".join(f"float[2,{f'n{i}' if dynamic else lengths[i]}] x{i}" for i in count)
    results = [f"{kind}{i}" for i in count for kind in "vi"]
    outputs = ", ".join(f"{'float' if name[0] == 'v' else 'int64'}[] {name}" for name in results)
    call = f"{', '.join(results)} = test.Best({', '.join(f'x{i}' for i in count)})"

    def decompose(b, node):
        return [x for best in select_best(b, node.inputs, k, max(lengths)) for x in best]

    model = parse(f"g ({inputs}) => ({outputs}) {{ {call} }}", 17, test=1)
    model = apply_rewrite(model, decompose=decompose)
    feed = {f"x{i}": rng.integers(n // 8, size=(2, n)).astype("f") for i, n in enumerate(lengths)}
    for x in feed.values():
        x[1, :-5] = -np.inf  # fewer candidates than K, and all at the very end
    [found] = run(model, [feed])
    for x, values, indices in zip(feed.values(), found[::2], found[1::2], strict=True):
        expected = np.argsort(-x, kind="stable")[:, :k]
        np.testing.assert_array_equal(indices, expected)
        np.testing.assert_array_equal(values, np.take_along_axis(x, expected, 1))
    if not dynamic:
        nodes = load_model(model).graph.nodes
        assert max(n.inputs[0].shape[-1] for n in nodes if n.op == "TopK") < 2**14
