"""Data-dependent shapes: those that are known only once the engine runs."""

from onnxdoctor.analysis.shape_tensors import find_cut_tensors
from onnxdoctor.errors import CannotFix
from onnxdoctor.ir import edit, types
from onnxdoctor.ir.builder import Builder
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.targets import Releases, releases_with, releases_without
from onnxdoctor.text import LazyText, join_words
from onnxdoctor.transforms import helpers

WITHOUT_DATA_SIZES = releases_without("data-dependent-shapes")
# Those on which a shape can be computed from the result of `keep_off_host`.
CAN_KEEP_OFF_HOST = releases_with("cumulative-layer")
NOTICE = (
    "a shape is now data-dependent, so the engine synchronizes midway to learn it, and an output "
    "of that shape needs an IOutputAllocator"
)


def require_data_sizes(node: Node, targets: Releases) -> None:
    """Raises CannotFix unless the targets can give this node's outputs a data-dependent shape."""
    if targets & WITHOUT_DATA_SIZES:
        reason = "data-dependent shapes need TensorRT 8.5 or later"
        raise CannotFix(LazyText(lambda: f"{reason}; {describe_cut(node)}"))
    if node.graph.owner is not None:
        raise CannotFix("no release is known to take a data-dependent shape inside an If or a Loop")


def describe_cut(node: Node) -> str:
    """This walks the rest of the model."""
    names = [f"'{tensor.name}'" for tensor in find_cut_tensors(node)]
    if not names:
        return f"compute '{node.label}' outside the model"
    return f"cut the model in two at {join_words(names, most=12)}, with fix --outputs"


def keep_off_host(b: Builder, x: Tensor) -> Tensor:
    """`x` itself, through an operator that TensorRT can't use to compute shapes beforehand.

    A shape computed from the result is data-dependent, so no input behind `x` is a shape input.
    """
    wide = x if x.dtype in (types.FLOAT, types.INT32, types.INT64) else b.cast(x, types.FLOAT)
    same = helpers.squeeze(b, b.CumSum(helpers.unsqueeze(b, wide, 0), 0), 0)
    return b.cast(same, x.dtype)


def is_unbounded_range(node: Node) -> bool:
    """Whether it counts from 0 to an INT64 from data, which TensorRT takes to be up to 2^63."""
    if node.kind != "Range" or node.opset < 12 or len(node.inputs) != 3:
        return False
    start, limit, step = node.inputs
    counts = (start.fact.elements, step.fact.elements) == ([0], [1])
    is_free = limit.producer is None or limit.producer.kind != "Min"
    return counts and is_free and limit.dtype == types.INT64 and limit.origin is Origin.DATA


def bound_range(node: Node) -> None:
    """No axis in an engine is longer, so this changes no result."""
    with Builder(node.graph, node.label) as b:
        edit.set_input(node, 1, b.Min(node.inputs[1], helpers.MAX_ELEMENTS))
