from collections.abc import Iterator

from onnxdoctor.analysis.shape_tensors import SIZE_TYPES, Sources, size_inputs
from onnxdoctor.ir import dims, edit
from onnxdoctor.rule_api import (
    Builder,
    CannotFix,
    Context,
    Effect,
    Fix,
    Node,
    Origin,
    Problem,
    Rule,
    Severity,
    Tensor,
    require,
    select_rewrite,
)
from onnxdoctor.rules.operators._base import reaches_builder
from onnxdoctor.rules.shapes._base import sized_by_data
from onnxdoctor.targets import MAINLINE, RTX
from onnxdoctor.transforms.control_flow.sliding_slices import is_window, window_fix
from onnxdoctor.transforms.data_dependent_shapes import (
    WITHOUT_DATA_SIZES,
    bound_range,
    is_unbounded_range,
    off_host,
    where_to_cut,
)

NEED_SIZES_BEFOREHAND = ("OneHot", "Resize", "Upsample")
_HOST_LIMIT = 64


class DataDependentShape(Rule):
    """A size is computed from what a tensor holds, such as a speech model's predicted durations.

    Up to 8.4 every shape must be known before the engine runs. Later releases take some such sizes.
    TensorRT-RTX builds them outside If and Loop, except as the sizes of a Resize or the depth of a
    OneHot; the caller then needs an IOutputAllocator for any output of such a size.

    The way round on every release is two engines, with the size read on the host between them. The
    finding names the tensors that pass from the first to the second.
    """

    name = "data-dependent-shape"
    cure = "Cut the model in two there, or compute at a fixed largest size and mask the rest."
    messages = (
        r"cannot be used to compute a shape tensor",
        r"Data-dependent shapes are only allowed",
        r"Error during shape inference of .*_proxy",
        r"checkVolume.*bound >= 0",
        r"volume < kSHAPE_TENSOR_MAX_VOLUME",
    )

    def check(self, context: Context) -> Iterator[Problem]:
        yield from _doubtful_resizes(context)
        is_first, is_ranged = True, context.profile.at("min") != context.profile.at("max")
        for node, sources in context.shared(sized_by_data).items():
            if sources.loop_variables or not reaches_builder(node, context):
                continue
            if not sources.computed and not _resizes_to_data_size(node):
                continue
            origin = next(
                (t for t in size_inputs(node) if t.origin is Origin.DATA), node.inputs[-1]
            )
            message = f"{node.op}'s shape is given by '{origin.name}', which depends on data"
            obstacle, too_long = _obstacle_in_rtx(node), _too_long_for_host(sources)
            if too_long and not obstacle:
                obstacle = f"through {too_long}, which is too long to pass to the host"
                yield Problem(node, f"{message}, {obstacle}", releases=RTX, detail=too_long)
            elif obstacle:
                yield Problem(node, f"{message}, {obstacle}", releases=RTX)
            if not sources.computed:
                continue
            if is_ranged and is_unbounded_range(node):
                yield Problem(
                    node,
                    f"{message} and has no bound, so the volumes that follow can overflow",
                    releases=RTX,
                    severity=Severity.WARNING,
                    cure="Clamp the length.",
                )
            message += f"; to avoid that, {where_to_cut(node)}" if is_first else ""
            is_first = False
            yield Problem(node, message, releases=WITHOUT_DATA_SIZES)
            later = MAINLINE - WITHOUT_DATA_SIZES
            yield Problem(node, message, releases=later, severity=Severity.WARNING)
            if not obstacle:
                yield Problem(
                    node,
                    message,
                    releases=RTX,
                    severity=Severity.NOTE,
                    effect=Effect.OTHER,
                    cure="It builds. An output of such a size needs an IOutputAllocator.",
                )

    def fix(self, problem: Problem, context: Context) -> Fix:
        node = problem.node
        if problem.severity is Severity.WARNING and problem.releases == RTX:
            if node.kind == "Range":
                return Fix("bound a length that depends on data", lambda: bound_range(node))
            return select_rewrite(node, context.targets)
        if problem.severity is not None:
            raise CannotFix
        if problem.detail is not None:
            return _finishing_on_device(node)
        if is_window(node):
            return window_fix(node)
        if node.kind in NEED_SIZES_BEFOREHAND and context.targets <= RTX and not node.graph.owner:
            return select_rewrite(node, context.targets)
        raise CannotFix


def _doubtful_resizes(context: Context) -> Iterator[Problem]:
    """TensorRT-RTX refuses one whenever it fails to prove that the new size is not negative."""
    for node in context.nodes("Resize", "Upsample"):
        x, y = node.inputs[0], node.outputs[0]
        if node.input(3) or node.graph.owner or not reaches_builder(node, context):
            continue
        pairs = zip(x.shape or (), y.shape or (), strict=False)
        if any(dims.from_data(old) and old != new for old, new in pairs):
            message = f"it scales a size of {x} that depends on data, which builds only sometimes"
            cure = "Repeat or interpolate the elements with Gather."
            yield Problem(node, message, releases=RTX, severity=Severity.WARNING, cure=cure)


def _too_long_for_host(sources: Sources) -> Tensor | None:
    """TensorRT-RTX takes vectors of integers for shapes, and then finds that they don't fit."""
    passed = [t for node in sources.path for t in node.outputs if t.shape == (_HOST_LIMIT,)]
    for tensor in (*sources.computed, *passed) if sources.computed else ():
        shape = tensor.static_shape or ()
        if tensor.dtype in SIZE_TYPES and len(shape) == 1 and shape[0] >= _HOST_LIMIT:
            return tensor
    return None


def _finishing_on_device(node: Node) -> Fix:
    require(node.opset >= 11, "it needs CumSum; export at opset 11 or later")

    def apply() -> None:
        with Builder(node.graph, node.label) as b:
            for tensor in dict.fromkeys(size_inputs(node)):
                if tensor.origin is Origin.DATA:
                    edit.redirect(tensor, off_host(b, tensor), among=[node])

    return Fix("compute a size on the GPU, and pass only that to the host", apply)


def _resizes_to_data_size(node: Node) -> bool:
    sizes = node.input(3) if node.kind == "Resize" else None
    return sizes is not None and any(map(dims.from_data, sizes.fact.elements or ()))


def _obstacle_in_rtx(node: Node) -> str:
    if node.kind in NEED_SIZES_BEFOREHAND:
        return "but must be known before the engine runs"
    for owner in () if is_window(node) else node.ancestors:
        if not owner.is_decided:
            return f"which is not possible inside the {owner.op} '{owner.label}'"
    return ""
