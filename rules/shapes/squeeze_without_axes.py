from collections.abc import Iterator

from onnxdoctor.core.profile import Bound
from onnxdoctor.ir import dims
from onnxdoctor.ir.dims import Dim
from onnxdoctor.ir.op_traits import UNARY
from onnxdoctor.rule_api import (
    Builder,
    CannotFix,
    Context,
    Fix,
    Node,
    Problem,
    Results,
    Rule,
    Severity,
    Tensor,
    plan_replacement,
)
from onnxdoctor.rules.operators._base import reaches_builder
from onnxdoctor.rules.shapes._base import dynamic_inputs
from onnxdoctor.targets import ALL, releases

_NEED_AXES = releases("7.0-7.2")
_NEED_STATIC_SHAPE = releases("8.0-10.10, rtx-1.4")
_KEEP_DYNAMIC_AXES = ALL - _NEED_AXES - _NEED_STATIC_SHAPE


class SqueezeWithoutAxes(Rule):
    """A Squeeze names no axes, so the rank of its result depends on the sizes at run time.

    An engine's ranks are fixed. TensorRT 7 crashes on any such Squeeze, and 8.0 to 10.10 refuse it
    on a dynamic shape. TensorRT-RTX 1.7 keeps the dynamic axes, and fails where one of them is 1:
    at build time if that is so at the profile's opt, else when the engine runs.

    `fix` names the axes. That is exact where the profile says of each dynamic axis that it is
    always 1 or never, and where only a Reshape reads the result.
    """

    name = "squeeze-without-axes"
    operators = ("Squeeze",)
    cure = "Name the axes in the source model: x.squeeze(1), not x.squeeze()."
    messages = (
        r"Cannot infer squeeze dimensions from a dynamic shape",
        r"ISqueezeLayer without an axes input",
    )

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        x = node.input(0)
        if x is None or node.attrs.get("axes") or node.input(1):
            return
        yield Problem(node, "Squeeze has no axes", releases=_NEED_AXES)
        # With static inputs, a size that we failed to infer is still static for TensorRT.
        can_vary = any(map(dims.from_data, x.shape or ())) or dynamic_inputs(context)
        if not (open_axes := _dynamic_axes(x)) or not can_vary:
            return
        message = f"Squeeze has no axes, and {x} is dynamic"
        yield Problem(node, message, releases=_NEED_STATIC_SHAPE)
        if not reaches_builder(node, context):
            return
        if ones := [axis for axis in open_axes if _size(x, axis, "opt", context) == 1]:
            message += f": axis {ones[0]} is 1 at the profile's opt"
            doubt = Severity.WARNING if node.graph.owner else None
            yield Problem(node, message, releases=_KEEP_DYNAMIC_AXES, severity=doubt)
        elif risky := [axis for axis in open_axes if not _is_never_one(x, axis, context)]:
            message += f": the engine fails whenever axis {risky[0]} is 1"
            yield Problem(node, message, releases=_KEEP_DYNAMIC_AXES, severity=Severity.WARNING)

    def fix(self, problem: Problem, context: Context) -> Fix:
        node, x = problem.node, problem.node.inputs[0]
        if x.shape is None:
            raise CannotFix(f"the rank of '{x.name}' is unknown; set the inputs' shapes")
        axes = [axis for axis, size in enumerate(x.shape) if size == 1]
        loss = notice = ""
        if not _is_only_reshaped(node.outputs[0]):
            for axis in _dynamic_axes(x):
                if _size(x, axis, "min", context) == _size(x, axis, "max", context) == 1:
                    axes.append(axis)
                    notice = "it takes out an axis that the profile holds at 1, and needs it so"
                elif not _is_never_one(x, axis, context):
                    loss = "a dynamic axis now stays where its size is 1"

        def formula(b: Builder, node: Node) -> Results:
            return b.Squeeze(x, sorted(axes)) if axes else x

        summary = "name a Squeeze's axes" + (", and keep the dynamic ones" if loss else "")
        return plan_replacement(node, formula, summary, loss, notice)


def _dynamic_axes(x: Tensor) -> list[int]:
    return [axis for axis, size in enumerate(x.shape or ()) if not isinstance(size, int)]


def _size(x: Tensor, axis: int, bound: Bound, context: Context) -> Dim | None:
    shape = context.at(bound)[x].shape
    return shape[axis] if shape is not None and len(shape) == x.rank else None


def _is_never_one(x: Tensor, axis: int, context: Context) -> bool:
    sizes = (_size(x, axis, bound, context) for bound in ("min", "opt", "max"))
    if all(isinstance(size, int) and size > 1 for size in sizes):
        return True
    size = (x.shape or ())[axis]
    if isinstance(size, int) or not size.non_negative:
        return False
    return all(factor > 1 for _, factor in size.terms)


def _is_only_reshaped(tensor: Tensor) -> bool:
    """Whether nothing can tell where the tensor has axes of size 1."""
    pending = [tensor]
    for each in pending:
        if each.is_output:
            return False
        for node in each.consumers:
            if each in node.inputs[1:]:
                return False
            if node.kind in UNARY:
                pending.append(node.outputs[0])
            elif (
                node.kind != "Reshape"
                or len(node.inputs) < 2
                or not (target := node.inputs[1].fact.elements)
                or {0, None} & set(target)
            ):
                return False
    return True
