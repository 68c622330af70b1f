from collections.abc import Iterator

from onnxdoctor.ir import types
from onnxdoctor.ir.traversal import find_upstream
from onnxdoctor.rule_api import Context, Fix, Node, Origin, Problem, Rule, Severity, Tensor
from onnxdoctor.targets import releases_without
from onnxdoctor.transforms.constant_folding import plan_constant


class ResizeSizes(Rule):
    """A Resize's sizes are computed, which an old release's builder may reject.

    The parser leaves computed sizes to the builder as a shape tensor. Up to 8.2 a shape tensor can
    only be INT32 or BOOL, yet exporters often scale sizes in floating point, and on 7.x only some
    layers can compute one. The builder's source is closed, so this is a warning. `constant-input`
    reports computed scales.

    Fix safety: `fix` folds the sizes into a constant if the input shapes are static, which is
    exact.
    """

    name = "resize-sizes"
    releases = releases_without("resize-sizes-from-floats-or-data")
    operators = ("Resize",)
    severity = Severity.WARNING
    cure = "Make the inputs static with --shape, so that `fix` can give the Resize constant sizes."

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        sizes = node.input(3)
        if sizes is None or sizes.is_stored:
            return
        message = f"Resize may fail to build, since its sizes '{sizes.name}'"
        if sizes.origin is Origin.DATA:
            yield Problem(node, f"{message} are known only at run time")
        elif through := next(filter(_is_float, find_upstream([sizes], stop=_is_source)), None):
            yield Problem(node, f"{message} are computed in floating point, by '{through.label}'")
        else:
            message += " are computed from other tensors' shapes"
            yield Problem(node, message, releases=releases_without("resize-sizes-from-shapes"))

    def fix(self, problem: Problem, context: Context) -> Fix:
        return plan_constant(problem.node.inputs[3])


def _is_source(tensor: Tensor) -> bool:
    return tensor.is_stored or (tensor.producer is not None and tensor.producer.op == "Shape")


def _is_float(node: Node) -> bool:
    return any(tensor.dtype in types.FLOATS for tensor in node.outputs)
