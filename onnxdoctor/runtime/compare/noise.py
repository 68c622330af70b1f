"""How much a model's outputs move when its arithmetic rounds a little differently.

No fixed tolerance suits a quantized model, where one value that rounds the other way moves all
that follow, nor an ArgMax of near ties. So the model itself is run with noise of the size of
rounding errors, and a difference no larger than what that causes is not held against anyone.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from onnxdoctor.io import ModelFile
from onnxdoctor.ir.proto import graphs, inferred, keep, nested
from onnxdoctor.runtime.arrays import Feed, Value
from onnxdoctor.runtime.compare.indices import same_scores
from onnxdoctor.runtime.compare.tolerance import (
    Difference,
    Tolerance,
    difference,
    flat,
    wrong_elements,
)
from onnxdoctor.runtime.ort import RunFailed, Session

# The inputs that get noise. None of these ever computes a shape, which noise would break.
_ARITHMETIC = {
    **dict.fromkeys(("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum"), (0, 1)),
    **dict.fromkeys(("LSTM", "GRU", "RNN", "DFT", "STFT", "Softmax", "LogSoftmax"), (0,)),
    **dict.fromkeys(("LayerNormalization", "InstanceNormalization", "ReduceMean"), (0,)),
    **dict.fromkeys(("Sigmoid", "Tanh", "Erf", "Sin", "Cos", "Tan", "Det"), (0,)),
    **dict.fromkeys(("QuantizeLinear", "DynamicQuantizeLinear", "Round"), (0,)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul", "QGemm"), (1,)),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearSigmoid"), (1,)),
    **dict.fromkeys(("QLinearLeakyRelu", "QLinearSoftmax", "QLinearConcat"), (1,)),
    **dict.fromkeys(("DynamicQuantizeMatMul", "DynamicQuantizeLSTM", "MatMulNBits"), (0,)),
    **dict.fromkeys(("Attention", "MultiHeadAttention", "GroupQueryAttention"), (0,)),
    "GridSample": (1,),
}
_SELECTIONS = {"TopK": 0, "ArgMax": 0, "ArgMin": 0, "Hardmax": 0, "NonMaxSuppression": 1}
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_RUNS = 8
_TIE_RUNS = 16  # Each run swaps a tied pair with odds of one half.
_MARGIN = 3.0
_NARROWEST_MARGIN = 1.5
_FEW = 100


@dataclass(frozen=True)
class Noise:
    """Runs `model`, whose weights are those of `file`, with noise."""

    file: ModelFile
    model: ModelProto

    def explains(self, feed: Feed, expected: Feed, actual: Feed, tolerance: Tolerance) -> set[str]:
        """Of the `actual` outputs, those that are no further off than rounding takes them."""
        found = {name: difference(expected[name], actual[name], tolerance) for name in actual}
        waiting = {name for name, d in found.items() if not d.wrong_nonfinite}
        explained = set()
        runs = self._runs(feed, tolerance.rounding, _RUNS, ties=False) if waiting else ()
        for clean, noisy in runs:
            for name in list(waiting):
                own = difference(clean[name], noisy[name], tolerance)
                if _within(found[name], own, _same_rank(expected[name], actual[name])):
                    waiting.remove(name)
                    explained.add(name)
            if not waiting:
                break
        return explained

    def ties(self, feed: Feed, expected: Feed, actual: Feed, tolerance: Tolerance) -> set[str]:
        """Of the `actual` outputs, those that are wrong only where equal scores can swap."""
        if not actual or not any(n.op_type in _SELECTIONS for n in nested(self.model.graph.node)):
            return set()
        unexplained = {
            name: wrong_elements(flat(expected[name]), flat(value), tolerance)
            for name, value in actual.items()
            if not (found := difference(expected[name], value, tolerance)).mismatch
            and not found.wrong_nonfinite
        }
        decided = {
            name: same_scores(
                self.file, self.model, feed, name, (expected[name], actual[name]), tolerance
            )
            for name in unexplained
        }
        # For what is computed from the indices, all we can ask is that it is wrong only at ties.
        unexplained = {name: wrong for name, wrong in unexplained.items() if decided[name] is None}
        size = max(tolerance.rounding, 1e-6) if unexplained else 0
        for clean, noisy in self._runs(feed, size, _TIE_RUNS, ties=True):
            for name, wrong in unexplained.items():
                old, new = flat(clean[name]), flat(noisy[name])
                if old.shape == new.shape == wrong.shape:
                    unexplained[name] = wrong & ~wrong_elements(old, new, tolerance)
            if not any(wrong.any() for wrong in unexplained.values()):
                break
        decided |= {name: not wrong.any() for name, wrong in unexplained.items()}
        return {name for name, tied in decided.items() if tied}

    def _runs(self, feed: Feed, size: float, count: int, ties: bool) -> Iterator[tuple[Feed, Feed]]:
        """Outputs without noise and with it. Expected ones may come from a framework."""
        if not size:
            return
        try:
            with Session(self.file, self.model) as session:
                clean = session.run(feed)
            with Session(self.file, _Jitter(self.model, size, ties).model) as session:
                for _ in range(count):
                    yield clean, session.run(feed)
        except RunFailed:
            return  # No excuse was found.


def _within(ours: Difference, own: Difference, same_rank: bool) -> bool:
    if ours.mismatch:  # A count that noise changes, such as that of the boxes kept.
        return bool(own.mismatch) and same_rank
    return ours.wrong <= _MARGIN * own.wrong and ours.rms <= _margin(own.wrong) * own.rms


def _margin(moved: int) -> float:
    """The more values the noise moves, the less its total varies from run to run."""
    return max(_MARGIN * min(_FEW / max(moved, 1), 1) ** 0.25, _NARROWEST_MARGIN)


def _same_rank(expected: Value, actual: Value) -> bool:
    return flat(expected).ndim == flat(actual).ndim


class _Jitter:
    """A copy of a model in which chosen inputs are scaled by random factors close to 1."""

    def __init__(self, original: ModelProto, size: float, ties: bool) -> None:
        self.model = inferred(original)
        self._size = size
        self._numbers = itertools.count()
        everything = graphs(self.model.graph)
        self._types = {t.name: t.data_type for graph in everything for t in graph.initializer}
        for graph in everything:
            for value in (*graph.value_info, *graph.output, *graph.input):
                self._types[value.name] = value.type.tensor_type.elem_type
        for graph in reversed(everything):  # Inner ones first: rebuilding a graph copies them.
            self._rebuild(graph, ties)

    def _rebuild(self, graph: GraphProto, ties: bool) -> None:
        nodes: list[NodeProto] = []
        for node in graph.node:
            if ties and node.op_type in _SELECTIONS:
                nodes += self._selection(node)
                continue
            for slot in () if ties else _ARITHMETIC.get(node.op_type, ()):
                if slot < len(node.input) and (kind := self._type(node, slot)) in _FLOATS:
                    nodes += self._disturb(node, slot, kind)
            nodes.append(node)
        keep(graph.node, nodes)

    def _type(self, node: NodeProto, slot: int) -> int:
        """ONNX infers no types after onnxruntime's own operators, but a quantizer tells its own."""
        known = self._types.get(node.input[slot], 0)
        if not known and node.op_type.startswith("DynamicQuantize"):
            return TensorProto.FLOAT
        if not known and node.op_type == "QuantizeLinear":
            return self._types.get(node.input[1], 0)
        return known

    def _selection(self, node: NodeProto) -> list[NodeProto]:
        slot, scores = _SELECTIONS[node.op_type], node.input[0]
        kind = self._types.get(node.input[slot]) if node.op_type == "Hardmax" else None
        nodes = [*self._disturb(node, slot, kind or TensorProto.FLOAT, break_zeros=True), node]
        if node.op_type == "TopK":  # The values must stay those of the undisturbed scores.
            axis = next((a.i for a in node.attribute if a.name == "axis"), -1)
            inputs, values = [scores, node.output[1]], node.output[0]
            nodes.append(helper.make_node("GatherElements", inputs, [values], axis=axis))
            node.output[0] = self._name()
        return nodes

    def _disturb(
        self, node: NodeProto, slot: int, kind: int, break_zeros: bool = False
    ) -> list[NodeProto]:
        nodes: list[NodeProto] = []

        def add(op: str, *inputs: str, **attributes: float) -> str:
            nodes.append(helper.make_node(op, inputs, [self._name()], **attributes))  # type: ignore[arg-type]
            return nodes[-1].output[0]

        def uniform(like: str, low: float, high: float) -> str:
            seed = float(next(self._numbers))
            return add("RandomUniformLike", like, low=low, high=high, seed=seed)

        plain = add("Cast", node.input[slot], to=TensorProto.FLOAT)
        noisy = add("Mul", plain, uniform(plain, 1 - self._size, 1 + self._size))
        if break_zeros:
            noisy = add("Add", noisy, uniform(plain, 0.0, 1e-30))
        node.input[slot] = add("Cast", noisy, to=kind)
        return nodes

    def _name(self) -> str:
        return f"onnxdoctor.noise.{next(self._numbers)}"
