from collections.abc import Iterator

from onnxdoctor.ir import types
from onnxdoctor.ir.traversal import upstream
from onnxdoctor.rule_api import Context, Fix, Node, Origin, Problem, Rule, Severity, Tensor
from onnxdoctor.targets import releases_without
from onnxdoctor.transforms.constant_folding import constant_fix


class ResizeSizes(Rule):
    """A Resize's sizes are computed, which an old release's builder may not manage.

    The parser takes computed sizes (7.2 Resize) and leaves them to the builder as a shape tensor.
    Up to 8.2 a shape tensor can only be INT32 or BOOL (NvInfer.h, ITensor::isShapeTensor), yet
    exporters often scale sizes in float, and on 7.x only some layers can compute one. The builder's
    source is closed, so this is a warning. Computed scales are `constant-input`'s.
    """

    name = "resize-sizes"
    releases = releases_without("resize-sizes-from-floats-or-data")
    operators = ("Resize",)
    severity = Severity.WARNING
    cure = "Make the inputs static with --shape, so that `fix` can give it constant sizes."

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        sizes = node.input(3)
        if sizes is None or sizes.is_stored:
            return
        if sizes.origin is Origin.DATA:
            yield Problem(node, f"its sizes '{sizes.name}' are known only at run time")
        elif through := next(filter(_is_float, upstream([sizes], stop=_is_source)), None):
            message = f"its sizes '{sizes.name}' are computed in float, by '{through.label}'"
            yield Problem(node, message)
        else:
            message = f"its sizes '{sizes.name}' are computed from other tensors' shapes"
            yield Problem(node, message, releases=releases_without("resize-sizes-from-shapes"))

    def fix(self, problem: Problem, context: Context) -> Fix:
        return constant_fix(problem.node.inputs[3])


def _is_source(tensor: Tensor) -> bool:
    return tensor.is_stored or (tensor.producer is not None and tensor.producer.op == "Shape")


def _is_float(node: Node) -> bool:
    return any(tensor.dtype in types.FLOATS for tensor in node.outputs)
