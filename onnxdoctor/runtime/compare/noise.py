"""Rounding noise and tied scores: the differences that two correct implementations can have.

No fixed tolerance suits a quantized model, where one value that rounds the other way moves all
that follow, nor an ArgMax of near ties. So the model itself is run with noise of the size of
rounding errors, and a difference no larger than what that causes passes.
"""

import contextlib
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from onnxdoctor.io import ModelFile
from onnxdoctor.ir.proto import extract, infer_value_infos, keep, walk_graphs, walk_subgraphs
from onnxdoctor.runtime.arrays import Feed, cast
from onnxdoctor.runtime.compare.tolerance import (
    Difference,
    Tolerance,
    find_wrong,
    flatten,
    measure_error,
)
from onnxdoctor.runtime.newer_opsets import get_opsets
from onnxdoctor.runtime.ort import RunFailed, Session, try_run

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
_INDEX_OUTPUTS = {("TopK", 1), ("ArgMax", 0), ("ArgMin", 0)}
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_RUNS = 8
_TIE_RUNS = 16  # Each run swaps a tied pair with odds of one half.
_TIE = 1e-6
_MAX_MARGIN = 3.0
_MIN_MARGIN = 1.5
_FEW = 100
# Past it, onnxruntime has no random operators, so the numbers are read from one more input.
_LAST_OPSET_WITH_RANDOM = 21
_TABLE, _TABLE_SIZE = "onnxdoctor.noise", 65537


class NoiseTest(NamedTuple):
    """Tests outputs that are beyond the tolerance, by running `model` with noise."""

    file: ModelFile
    model: ModelProto
    feed: Feed
    expected: Feed
    tolerance: Tolerance
    view: Callable[[Feed], Feed]  # Brings the outputs of `model` to the form of `expected`.

    def find_rounding(self, actual: Feed) -> set[str]:
        """The outputs that are no further off than rounding noise takes them."""
        expected, tolerance = self.expected, self.tolerance
        found = {name: measure_error(expected[name], actual[name], tolerance) for name in actual}
        finite = {name for name in found if not found[name].wrong_nonfinite}
        explained = set[str]()
        for clean, noisy in self._run(tolerance.rounding if finite else 0, 0, _RUNS):
            for name in finite - explained:
                noise = measure_error(clean[name], noisy[name], tolerance)
                same_rank = flatten(expected[name]).ndim == flatten(actual[name]).ndim
                if _is_within(found[name], noise, same_rank):
                    explained.add(name)
            if explained == finite:
                break
        return explained

    def find_ties(self, actual: Feed) -> set[str]:
        """The outputs that are wrong only where equal scores can swap."""
        if not actual or not any(
            n.op_type in _SELECTIONS for n in walk_subgraphs(self.model.graph.node)
        ):
            return set()
        tied, wrong, tolerance = set(), {}, self.tolerance
        for name, value in actual.items():
            found = measure_error(self.expected[name], value, tolerance)
            if found.mismatch or found.wrong_nonfinite:
                continue
            if (same := self._compare_scores(name, value)) is None:
                wrong[name] = find_wrong(flatten(self.expected[name]), flatten(value), tolerance)
            elif same:
                tied.add(name)
        # For what is computed from the indices, all we can ask is that it is wrong only at ties.
        for clean, noisy in self._run(0, max(tolerance.rounding, _TIE) if wrong else 0, _TIE_RUNS):
            for name, places in wrong.items():
                old, new = flatten(clean[name]), flatten(noisy[name])
                if old.shape == new.shape == places.shape:
                    wrong[name] = places & ~find_wrong(old, new, tolerance)
            if not any(places.any() for places in wrong.values()):
                break
        return tied | {name for name, places in wrong.items() if not places.any()}

    def _compare_scores(self, output: str, indices: np.ndarray) -> bool | None:
        """Whether the indices point at the expected scores. None for another kind of output."""
        if not (node := find_index_producer(self.model, output)):
            return None
        part = extract(self.model, [ValueInfoProto(name=node.input[0])])
        if not (outputs := try_run(self.file, part, self.feed)):
            return None
        scores, axis = outputs[node.input[0]], get_axis(node)
        expected, actual = (cast(a, np.dtype(np.int64)) for a in (self.expected[output], indices))
        if expected.ndim < scores.ndim:
            expected, actual = np.expand_dims(expected, axis), np.expand_dims(actual, axis)
        if not ((actual >= 0) & (actual < scores.shape[axis])).all():
            return False
        if not np.diff(np.sort(actual, axis), axis=axis).all():
            return False  # One index twice.
        best, taken = (np.take_along_axis(scores, each, axis) for each in (expected, actual))
        if any(a.name == "sorted" and not a.i for a in node.attribute):
            best, taken = np.sort(best, axis), np.sort(taken, axis)
        return measure_error(best, taken, self.tolerance).close

    def run_with_ties(self) -> Iterator[tuple[Feed, Feed]]:
        """Rounding noise moves the scores, so a selection needs only its exact ties broken."""
        return self._run(self.tolerance.rounding, _TIE, _TIE_RUNS)

    def _run(self, rounding: float, ties: float, runs: int) -> Iterator[tuple[Feed, Feed]]:
        """Outputs without noise and with it. `expected` may come from another framework."""
        if (rounding or ties) and (clean := try_run(self.file, self.model, self.feed)):
            noisy = _NoisyModel(self.model, rounding, ties)
            with contextlib.suppress(RunFailed), Session(self.file, noisy.model) as session:
                for seed in range(runs):
                    outputs = session.run(self.feed | noisy.draw_numbers(seed))
                    yield self.view(clean), self.view(outputs)


def _is_within(found: Difference, noise: Difference, same_rank: bool) -> bool:
    if found.mismatch:  # A count that noise changes, such as that of the boxes kept.
        return bool(noise.mismatch) and same_rank
    # The more values the noise moves, the less its total varies from run to run.
    margin = max(_MAX_MARGIN * min(_FEW / max(noise.wrong, 1), 1) ** 0.25, _MIN_MARGIN)
    return found.wrong <= _MAX_MARGIN * noise.wrong and found.rms <= margin * noise.rms


def find_index_producer(model: ModelProto, name: str) -> NodeProto | None:
    producers = {output: node for node in model.graph.node for output in node.output}
    while (node := producers.get(name)) and node.op_type in ("Cast", "Identity"):
        name = node.input[0]
    slot = node and list(node.output).index(name)
    return node if node and (node.op_type, slot) in _INDEX_OUTPUTS else None


def get_axis(node: NodeProto) -> int:
    default = -1 if node.op_type == "TopK" else 0
    return next((a.i for a in node.attribute if a.name == "axis"), default)


class _NoisyModel:
    """A copy of a model in which chosen inputs are scaled by random factors close to 1.

    `rounding` is how close for arithmetic, and `ties` for the scores of selections. 0: no noise.
    """

    def __init__(self, original: ModelProto, rounding: float, ties: float) -> None:
        self.model = infer_value_infos(original)
        self._rounding, self._ties = rounding, ties
        self._is_fed = get_opsets(original).get("", 0) > _LAST_OPSET_WITH_RANDOM
        self._numbers = itertools.count()
        everything = walk_graphs(self.model.graph)
        self._types = {t.name: t.data_type for graph in everything for t in graph.initializer}
        for graph in everything:
            for value in (*graph.value_info, *graph.output, *graph.input):
                self._types[value.name] = value.type.tensor_type.elem_type
        for graph in reversed(everything):  # Inner ones first: rebuilding a graph copies them.
            self._rebuild(graph)
        if self._is_fed:
            table = helper.make_tensor_value_info(_TABLE, TensorProto.FLOAT, [_TABLE_SIZE])
            self.model.graph.input.append(table)

    def draw_numbers(self, seed: int) -> Feed:
        """What the model needs besides the original's feed."""
        rng = np.random.default_rng(seed)
        return {_TABLE: rng.random(_TABLE_SIZE, np.float32)} if self._is_fed else {}

    def _rebuild(self, graph: GraphProto) -> None:
        nodes: list[NodeProto] = []
        for node in graph.node:
            if self._ties and node.op_type in _SELECTIONS:
                nodes += self._perturb_selection(node)
                continue
            for slot in _ARITHMETIC.get(node.op_type, ()) if self._rounding else ():
                if slot < len(node.input) and (kind := self._type_of(node, slot)) in _FLOATS:
                    nodes += self._perturb(node, slot, kind, self._rounding)
            nodes.append(node)
        keep(graph.node, nodes)

    def _type_of(self, node: NodeProto, slot: int) -> int:
        """ONNX infers no types after onnxruntime's own operators, but a quantizer's is known."""
        known = self._types.get(node.input[slot], 0)
        if not known and node.op_type.startswith("DynamicQuantize"):
            return TensorProto.FLOAT
        if not known and node.op_type == "QuantizeLinear":
            return self._types.get(node.input[1], 0)
        return known

    def _perturb_selection(self, node: NodeProto) -> list[NodeProto]:
        slot, scores = _SELECTIONS[node.op_type], node.input[0]
        kind = self._types.get(node.input[slot]) if node.op_type == "Hardmax" else None
        nodes = self._perturb(node, slot, kind or TensorProto.FLOAT, self._ties, break_zeros=True)
        if self._rounding and node.op_type == "NonMaxSuppression" and any(node.input[3:4]):
            # In place of each IoU. onnxruntime takes no threshold over 1.
            nodes += self._perturb(node, 3, TensorProto.FLOAT, self._rounding, most=1.0)
        nodes.append(node)
        if node.op_type == "TopK":  # The values must stay those of the original scores.
            inputs, values = [scores, node.output[1]], node.output[0]
            nodes.append(helper.make_node("GatherElements", inputs, [values], axis=get_axis(node)))
            node.output[0] = self._new_name()
        return nodes

    def _perturb(
        self,
        node: NodeProto,
        slot: int,
        kind: int,
        size: float,
        break_zeros: bool = False,
        most: float | None = None,
    ) -> list[NodeProto]:
        nodes: list[NodeProto] = []

        def add(op: str, *inputs: str, **attributes: float | TensorProto) -> str:
            nodes.append(helper.make_node(op, inputs, [self._new_name()], **attributes))  # type: ignore[arg-type]
            return nodes[-1].output[0]

        def uniform(like: str, low: float, high: float) -> str:
            seed = next(self._numbers)
            if not self._is_fed:
                return add("RandomUniformLike", like, low=low, high=high, seed=float(seed))
            start = add("Constant", value_int=zlib.crc32(str(seed).encode()))
            end = add("Add", start, add("Size", like))
            counted = add("Range", start, end, add("Constant", value_int=1))
            places = add("Mod", counted, add("Constant", value_int=_TABLE_SIZE))
            drawn = add("Reshape", add("Gather", _TABLE, places), add("Shape", like), allowzero=1)
            spread = add("Mul", drawn, add("Constant", value_float=high - low))
            return add("Add", spread, add("Constant", value_float=low))

        plain = add("Cast", node.input[slot], to=TensorProto.FLOAT)
        noisy = add("Mul", plain, uniform(plain, 1 - size, 1 + size))
        if break_zeros:
            noisy = add("Add", noisy, uniform(plain, 0.0, 1e-30))
        if most is not None:
            noisy = add(
                "Min", noisy, add("Constant", value=helper.make_tensor("", kind, (), [most]))
            )
        node.input[slot] = add("Cast", noisy, to=kind)
        return nodes

    def _new_name(self) -> str:
        return f"onnxdoctor.noise.{next(self._numbers)}"
