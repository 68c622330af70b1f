from collections.abc import Callable, Iterator
from dataclasses import dataclass

from onnxdoctor.ir.op_traits import REDUCTIONS
from onnxdoctor.rule_api import (
    CannotFix,
    Context,
    Effect,
    Fix,
    Node,
    Problem,
    Rule,
    Severity,
    Stage,
    select_rewrite,
)
from onnxdoctor.rules.releases._base import lowering_for_targets
from onnxdoctor.targets import releases
from onnxdoctor.transforms.ops.older_forms import is_partial_shape, reduces_nothing


@dataclass(frozen=True)
class Misreading:
    releases: str
    message: str
    effect: Effect = Effect.WRONG
    severity: Severity = Severity.ERROR
    lower: bool = True  # only a lower opset cures it; else the operator's rewrite does


def _squeeze(node: Node) -> Iterator[Misreading]:
    """7.2 Squeeze, Unsqueeze and OnnxAttrs::at."""
    if node.input(1):
        message = "its axes are an input (opset 13), and the parser crashes without the attribute"
        yield Misreading("7.0-7.2", message, Effect.REFUSED)


def _reduction(node: Node) -> Iterator[Misreading]:
    """7.2 ReduceSum, 8.6 ReduceMean and reduceTensor."""
    x, axes = node.inputs[0], node.input(1)
    if reduces_nothing(node):
        message = "noop_with_empty_axes is ignored, so every axis is reduced instead of none"
        yield Misreading("7.0-8.6", message, lower=False)
    elif axes and axes.shape not in ((0,), (x.rank,)):
        since, affected = (13, "7.0-7.2") if node.op == "ReduceSum" else (18, "7.0-8.6")
        which = "" if axes.fact.value is None else f" {axes.fact.value.tolist()}"
        message = f"its axes{which} are an input (opset {since}), which is ignored: all are reduced"
        yield Misreading(affected, message)


def _softmax(node: Node) -> Iterator[Misreading]:
    """7.2 Softmax and LogSoftmax."""
    shape = node.inputs[0].shape
    meant, read = node.attrs.get("axis", -1), node.attrs.get("axis", 1)
    if node.opset < 13 or read == -1:
        return
    message = f"it works on axis {meant} alone (opset 13), but is run over all from axis {read} on"
    if not shape:
        yield Misreading("7.0-7.2", message, severity=Severity.WARNING)
        return
    spanned = {axis for axis in range(read % len(shape), len(shape)) if shape[axis] != 1}
    if read >= len(shape) or spanned - {meant % len(shape)}:
        yield Misreading("7.0-7.2", message)


def _shape(node: Node) -> Iterator[Misreading]:
    """8.6 Shape."""
    if is_partial_shape(node) and node.outputs[0].shape != (node.inputs[0].rank,):
        message = "start and end (opset 15) are ignored, so it gives the whole shape"
        yield Misreading("7.0-8.6", message, lower=False)


def _split(node: Node) -> Iterator[Misreading]:
    """7.2 and 8.6 Split."""
    x, sizes = node.inputs[0], node.input(1)
    if sizes and node.opset >= 13 and len(node.outputs) > 1:
        known = sizes.fact.elements
        if not known or None in known or len(set(known)) > 1:
            message = (
                "its sizes are an input (opset 13), which is ignored: the parts come out equal"
            )
            yield Misreading("7.0-7.2", message)
    elif "num_outputs" in node.attrs and (count := len(node.outputs)) > 1:
        size = x.shape[node.attrs.get("axis", 0)] if x.shape else None
        if not isinstance(size, int):
            message = f"where its axis is no multiple of {count}, the parts' sizes are rounded down"
            yield Misreading("7.0-8.6", message, severity=Severity.WARNING, lower=False)
        elif size % count:
            message = f"it splits {size} in {count} (opset 18), and the sizes are rounded down"
            yield Misreading("7.0-8.6", message, lower=False)


def _reshape(node: Node) -> Iterator[Misreading]:
    """7.2 Reshape."""
    if node.attrs.get("allowzero") and 0 in (node.inputs[1].fact.elements or ()):
        yield Misreading("7.0-7.2", "allowzero is ignored, so a 0 in its shape copies a dimension")


_READERS: dict[str, Callable[[Node], Iterator[Misreading]]] = {
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(("Squeeze", "Unsqueeze"), _squeeze),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    "Reshape": _reshape,
    "Shape": _shape,
    "Split": _split,
}


class NewerOperatorForm(Rule):
    """The operator changed in a later opset, and the release still reads it the old way.

    An old parser does not check the opset. It ignores the inputs and attributes that it does not
    know, so the engine often builds and is wrong: on 8.6, a ReduceMean of opset 18 reduces every
    axis without a word. `fix` rewrites the node, or lowers the model's opset.
    """

    name = "newer-operator-form"
    releases = releases("7.0-8.6")
    operators = tuple(_READERS)
    stage = Stage.LOWER_OPSET
    cure = "Export at an opset that the release documents: 11 for 7.x, 13 for 8.0-8.2, 17 to 8.6."
    messages = (r"Attribute not found: axes",)

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        for found in _READERS[node.op](node) if node.inputs and not node.fault else ():
            yield Problem(
                node,
                found.message,
                releases=releases(found.releases),
                severity=found.severity,
                effect=found.effect,
                detail=found,
            )

    def fix(self, problem: Problem, context: Context) -> Fix:
        if not problem.detail.lower:
            return select_rewrite(problem.node, context.targets)
        try:
            return lowering_for_targets(context)
        except CannotFix as obstacle:
            raise CannotFix(f"the opset can't be lowered: {obstacle}") from obstacle
