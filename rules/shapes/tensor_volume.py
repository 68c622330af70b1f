import math
from collections.abc import Iterator
from typing import Any

from onnxdoctor.core.profile import Bound
from onnxdoctor.ir import dims, types
from onnxdoctor.ir.op_traits import RESHAPES
from onnxdoctor.ir.shape_inference import facts_at
from onnxdoctor.ir.shape_inference.specialize import SizedFacts
from onnxdoctor.ir.traversal import reads
from onnxdoctor.rule_api import (
    Context,
    Effect,
    Fact,
    Model,
    Node,
    Origin,
    Problem,
    Rule,
    Severity,
    Tensor,
)
from onnxdoctor.rules.operators._base import reaches_builder
from onnxdoctor.rules.shapes.invalid_profile import LARGEST_SIZE, profile_is_valid
from onnxdoctor.targets import RTX, releases

_OLD_INPUT_LIMIT = 2**30 - 1
_MAINLINE_LIMIT = 2**31 - 1
_RTX_LIMIT = 2**40


class TensorVolume(Rule):
    """A tensor has more elements than TensorRT can address.

    NvInfer.h gives the limit as under 2^31 up to 10.10, and under 2^30 for inputs up to 8.0. Past
    it, the build fails, or the engine dies with an illegal memory access. TensorRT-RTX takes 2^40
    elements, and under 2^31 along one axis.

    Sizes come from --shape or the profile's max. The estimate of memory is the most that is alive
    at once when nodes run one by one, without weights; TensorRT's fusions usually need less.
    """

    name = "tensor-volume"
    cure = "Use a smaller batch or smaller inputs, or run the model on tiles."
    messages = (
        r"tensor volume exceeds",
        r"exceeds the maximum supported element count",
        r"reshape wildcard -1 solution does not fit in int32_t",
        r"illegal memory access",
    )

    def check(self, context: Context) -> Iterator[Problem]:
        if not context.shared(profile_is_valid):
            return
        large = _large_tensors(context, "max")
        if not large:
            return
        oldest = releases("7.0-8.0")
        affected = releases("7.0-10.10")
        for tensor in large:
            if tensor.producer is None:
                yield _problem(tensor, _OLD_INPUT_LIMIT, "max", context, releases=oldest)
                affected -= oldest
                break
        if found := _first_over(large, _MAINLINE_LIMIT):
            yield _problem(found, _MAINLINE_LIMIT, "max", context, releases=affected)
        if found := _first_over(_large_tensors(context, "opt"), _RTX_LIMIT):
            yield _problem(found, _RTX_LIMIT, "opt", context, releases=RTX)
        elif found := _first_over(large, _RTX_LIMIT):
            doubt = {"severity": Severity.WARNING, "effect": Effect.OTHER}
            yield _problem(found, _RTX_LIMIT, "max", context, releases=RTX, **doubt)
        else:
            yield from _long_axes(large)


def _count(fact: Fact) -> int:
    shape: Any = fact.shape
    return math.prod(shape) if dims.is_static(shape) else 0


def _activations(context: Context) -> Iterator[Tensor]:
    yield from context.model.inputs
    for node in context.nodes():
        yield from node.outputs


def _large_tensors(context: Context, bound: Bound) -> dict[Tensor, int]:
    """With their volumes, in the order in which they are computed."""
    facts = context.at(bound)
    return {
        tensor: count
        for tensor in _activations(context)
        if (count := _count(facts[tensor])) > _OLD_INPUT_LIMIT
        if tensor.producer is None or reaches_builder(tensor.producer, context)
    }


def _first_over(large: dict[Tensor, int], limit: int) -> Tensor | None:
    return next((tensor for tensor, count in large.items() if count > limit), None)


def _long_axes(large: dict[Tensor, int]) -> Iterator[Problem]:
    """Those that were seen to be refused: of an input, and in place of a Reshape's -1."""
    for tensor in large:
        node = tensor.producer
        if node and not (node.kind == "Reshape" and node.inputs[-1].fact.elements == [-1]):
            continue
        if max(tensor.static_shape or (0,)) > LARGEST_SIZE:
            message = f"{tensor} has an axis longer than {LARGEST_SIZE:,}"
            yield Problem(node or tensor, message, releases=RTX)
            return


def _problem(tensor: Tensor, limit: int, bound: Bound, context: Context, **how: Any) -> Problem:
    facts = context.at(bound)
    message = (
        f"'{tensor.name}' is the first tensor past the limit of {limit:,} elements: "
        f"{dims.show(facts[tensor].shape)} has {_count(facts[tensor]):,}"
    )
    among = context.model.inputs if limit == _OLD_INPUT_LIMIT else list(_activations(context))
    batch = _largest_batch(context.model, among, facts, limit)
    if batch is not None:
        message += f"; the largest batch that fits is {batch}" if batch else "; no batch fits"
    message += f"; activations peak at about {_peak_bytes(context.model, facts) / 2**30:,.1f} GiB"
    return Problem(tensor.producer or tensor, message, **how)


def _largest_batch(model: Model, among: list[Tensor], facts: SizedFacts, limit: int) -> int | None:
    """The batch is the first axis of the first input, and of any other that has its size there."""
    shapes: dict[str, Any] = {
        tensor.name: shape
        for tensor in model.inputs
        if (shape := facts[tensor].shape) and len(shape) > 1 and dims.is_static(shape)
    }
    if not shapes:
        return None
    given = next(iter(shapes.values()))[0]
    fitting, too_large = 0, given
    while too_large - fitting > 1:
        batch = (fitting + too_large) // 2
        sizes = {n: (batch, *s[1:]) if s[0] == given else s for n, s in shapes.items()}
        tried = facts_at(model, sizes)
        # Past a Reshape with the batch baked in, sizes are unknown: take them in proportion.
        largest = max(_count(tried[t]) or _count(facts[t]) * batch // given for t in among)
        fitting, too_large = (batch, too_large) if largest <= limit else (fitting, batch)
    return fitting


def _peak_bytes(model: Model, facts: SizedFacts) -> int:
    def size(tensor: Tensor) -> int:
        fact = facts[tensor]
        if fact.origin is Origin.CONSTANT or not fact.dtype:
            return 0
        return _count(fact) * types.to_numpy(fact.dtype).itemsize

    memory_of: dict[Tensor, Tensor] = {}  # a view lives in the memory of what it reshapes
    last_reader: dict[Tensor, Node | None] = {}
    for node in model.graph.nodes:
        last_reader |= {memory_of.get(tensor, tensor): node for tensor in reads(node)}
        last_reader |= dict.fromkeys(node.outputs, node)
        if node.kind in RESHAPES and node.inputs and node.outputs:
            memory_of[node.outputs[0]] = memory_of.get(node.inputs[0], node.inputs[0])
    last_reader |= {memory_of.get(t, t): None for t in (*model.inputs, *model.outputs)}
    alive = peak = sum(map(size, model.inputs))
    for node in model.graph.nodes:
        alive += sum(size(tensor) for tensor in node.outputs if tensor not in memory_of)
        peak = max(peak, alive)
        touched = {memory_of.get(tensor, tensor) for tensor in (*reads(node), *node.outputs)}
        alive -= sum(size(tensor) for tensor in touched if last_reader[tensor] is node)
    return peak
