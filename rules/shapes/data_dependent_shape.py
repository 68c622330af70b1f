from collections.abc import Iterator
from dataclasses import replace

from onnxdoctor.analysis.shape_tensors import SIZE_TYPES, Sources, list_size_inputs
from onnxdoctor.ir import dims, edit
from onnxdoctor.ir.op_traits import RECURRENT
from onnxdoctor.ir.traversal import walk_breadth_first
from onnxdoctor.rule_api import (
    Builder,
    Context,
    Effect,
    Fix,
    Node,
    Origin,
    Problem,
    Rule,
    Severity,
    Stage,
    Tensor,
    first_fix,
    require,
    select_rewrite,
)
from onnxdoctor.rules.operators._base import reaches_builder, report_limit
from onnxdoctor.rules.shapes._base import BEFORE_RTX, find_shape_sources
from onnxdoctor.targets import MAINLINE, RTX, cite
from onnxdoctor.transforms.control_flow.sliding_slices import is_window, plan_window_gather
from onnxdoctor.transforms.data_dependent_shapes import (
    CAN_KEEP_OFF_HOST,
    WITHOUT_DATA_SIZES,
    bound_range,
    describe_cut,
    is_unbounded_range,
    keep_off_host,
)

NEED_SHAPE_IN_ADVANCE = ("OneHot", "Resize", "Upsample")
_COMPILED_ONLY = ("Einsum", "Loop", "Scan", "ScatterElements", "ScatterND", *RECURRENT)
_HOST_LIMIT = 64  # a shape tensor has fewer elements than this
_NO_REWRITE = "the shape is known only when the model runs"
_SHAPES_FIRST = cite(
    source="8.2 supportsShapeTensor", documented="8.4 NvInfer.h, ITensor::isShapeTensor"
)
_PARTLY_SUPPORTED = cite(reported="on 10.0 https://github.com/NVIDIA/TensorRT/issues/3903")


class DataDependentShape(Rule):
    """A shape is computed from a tensor's values, such as a speech model's predicted durations.

    Up to 8.4 every shape must be known before the engine runs. Later releases support some
    data-dependent shapes. TensorRT-RTX builds them outside If and Loop, except as the sizes of a
    Resize or the depth of a OneHot; such an output needs an IOutputAllocator. The workaround on
    every release is two engines, with the shape read on the host between them. The finding names
    the tensors to give to `fix --outputs`.

    Fix safety: where the size has an upper bound, as after NonZero or NMS, `fix` pads to it. It
    also rewrites some forms that TensorRT-RTX rejects, and replaces a sliding Slice with Gather.
    That is exact, but needs `--unsafe` if the Slice may pass the tensor's end.
    """

    name = "data-dependent-shape"
    evidence = cite(measured="rtx")
    cure = "Cut the model in two there, or compute at a fixed maximum shape and mask the rest."
    messages = (
        r"cannot be used to compute a shape tensor",
        r"Data-dependent shapes are only allowed",
        r"Error during shape inference of .*_proxy",
        r"checkVolume.*bound >= 0",
        r"volume < kSHAPE_TENSOR_MAX_VOLUME",
        r"incompatible with data-dependent shapes|does not support data-dependent shape",
    )

    def check(self, context: Context) -> Iterator[Problem]:
        yield from _check_scaled_resizes(context)
        yield from _check_compiled_layers(context)
        yield from _check_nested_selections(context)
        is_first, is_ranged = True, context.profile.at("min") != context.profile.at("max")
        for node, sources in context.shared(find_shape_sources).items():
            if sources.loop_variables or not reaches_builder(node, context):
                continue
            if not sources.computed and not _resizes_to_data_size(node):
                continue
            varying = (t for t in list_size_inputs(node) if t.origin is Origin.DATA)
            origin = next(varying, node.inputs[-1])
            message = f"{node.op}'s output shape depends on the run-time values of '{origin.name}'"
            limit, too_long = _find_rtx_limit(node), _find_too_long_for_host(sources)
            if too_long and not limit:
                limit = f"through {too_long}, which is too long for a shape tensor"
                yield Problem(node, f"{message}, {limit}", releases=RTX, detail=too_long)
            elif limit:
                yield Problem(node, f"{message}, {limit}", releases=RTX)
            if not sources.computed:
                continue
            if is_unbounded := is_ranged and is_unbounded_range(node):
                risk = f"{message} and has no upper bound, so later volumes may overflow"
                cure = "Clamp the length."
                yield Problem(node, risk, releases=RTX, severity=Severity.WARNING, cure=cure)
            cut = f"; to avoid that, {describe_cut(node)}" if is_first else ""
            is_first = False
            error = f"{message}, which is unsupported{cut}"
            yield Problem(node, error, releases=WITHOUT_DATA_SIZES, evidence=_SHAPES_FIRST)
            # Where TensorRT-RTX's limit is inferred, its rewrite comes with it.
            later = (BEFORE_RTX if limit or is_unbounded else MAINLINE) - WITHOUT_DATA_SIZES
            risk = f"{message}, which may be unsupported{cut}"
            yield Problem(
                node, risk, releases=later, severity=Severity.WARNING, evidence=_PARTLY_SUPPORTED
            )
            if not limit:
                cure = "The model builds. An output of such a shape needs an IOutputAllocator."
                message += "" if _is_last(node) else cut
                note = Problem(node, message, severity=Severity.NOTE, effect=Effect.OTHER)
                yield replace(note, releases=RTX, cure=cure)

    def fix(self, problem: Problem, context: Context) -> Fix:
        from onnxdoctor.transforms.bounded_shapes import plan_bounded_shapes

        plans = [lambda: self._rewrite(problem, context)]
        if problem.severity is None or problem.stage == Stage.BOUND_SHAPES:
            plans.append(lambda: plan_bounded_shapes(problem.node, context.targets))
        return first_fix(*plans)

    def _rewrite(self, problem: Problem, context: Context) -> Fix:
        node = problem.node
        if problem.severity is Severity.WARNING and problem.releases == RTX:
            if node.kind == "Range":
                return Fix("bound a data-dependent length", lambda: bound_range(node))
            return select_rewrite(node, context.targets)
        require(problem.severity is None, _NO_REWRITE)
        if problem.detail is not None:
            require(context.targets <= CAN_KEEP_OFF_HOST, _NO_REWRITE)
            return _plan_shape_on_device(node)
        if is_window(node):
            return plan_window_gather(node)
        require(node.kind in NEED_SHAPE_IN_ADVANCE, _NO_REWRITE)
        require(problem.releases == RTX and not node.graph.owner, _NO_REWRITE)
        require(not context.targets & WITHOUT_DATA_SIZES, _NO_REWRITE)
        return select_rewrite(node, context.targets)


def _is_last(node: Node) -> bool:
    """Whether nothing would be left after a cut there."""
    later = walk_breadth_first(node, lambda each: each.outputs[0].consumers)
    return all(each.kind == "Identity" for each in later)


def _check_scaled_resizes(context: Context) -> Iterator[Problem]:
    """TensorRT-RTX rejects one unless it can prove that the new dimension is not negative."""
    for node in context.nodes("Resize", "Upsample"):
        x, y = node.inputs[0], node.outputs[0]
        if node.input(3) or node.graph.owner or not reaches_builder(node, context):
            continue
        pairs = zip(x.shape or (), y.shape or (), strict=False)
        if any(dims.depends_on_data(old) and old != new for old, new in pairs):
            message = f"{node.op} scales a data-dependent dimension of {x}, which may fail to build"
            cure = "Repeat or interpolate the elements with Gather."
            yield Problem(node, message, releases=RTX, severity=Severity.WARNING, cure=cure)


def _check_compiled_layers(context: Context) -> Iterator[Problem]:
    for node in context.nodes(*_COMPILED_ONLY):
        sized = (t for t in node.inputs if any(map(dims.depends_on_data, t.shape or ())))
        tensor = next(sized, None)
        if tensor and reaches_builder(node, context):
            yield report_limit(
                "compiler-rejects-data-dependent-shapes",
                node,
                f"{node.op} may fail to build, as the shape of '{tensor.name}' is data-dependent",
                severity=Severity.WARNING,
                cure="Use a newer release, or mask with Where in place of indexing.",
                stage=Stage.BOUND_SHAPES,
            )


def _check_nested_selections(context: Context) -> Iterator[Problem]:
    """TensorRT-RTX has neither layer, but takes no other data-dependent shape there."""
    for node in context.nodes("NonMaxSuppression", "NonZero"):
        if reaches_builder(node, context) and (owner := _find_undecided_owner(node)):
            yield Problem(
                node,
                f"{node.op}'s data-dependent shape may be unsupported inside {owner}",
                releases=MAINLINE - WITHOUT_DATA_SIZES,
                severity=Severity.WARNING,
                cure="Move the node out of the If or the Loop.",
                evidence=cite(inferred="from other data-dependent shapes on TensorRT-RTX"),
                stage=Stage.BOUND_SHAPES,
            )


def _find_undecided_owner(node: Node) -> Node | None:
    return next((owner for owner in node.ancestors if not owner.is_decided), None)


def _find_too_long_for_host(sources: Sources) -> Tensor | None:
    """TensorRT-RTX makes integer vectors into shape tensors, even those that don't fit."""
    passed = [t for node in sources.path for t in node.outputs if t.shape == (_HOST_LIMIT,)]
    for tensor in (*sources.computed, *passed) if sources.computed else ():
        shape = tensor.static_shape or ()
        if tensor.dtype in SIZE_TYPES and len(shape) == 1 and shape[0] >= _HOST_LIMIT:
            return tensor
    return None


def _plan_shape_on_device(node: Node) -> Fix:
    require(node.opset >= 11, "the rewrite needs CumSum; export at opset 11 or later")

    def apply() -> None:
        with Builder(node.graph, node.label) as b:
            for tensor in dict.fromkeys(list_size_inputs(node)):
                if tensor.origin is Origin.DATA:
                    edit.redirect(tensor, keep_off_host(b, tensor), among=[node])

    return Fix("compute a shape on the GPU, and pass only the result to the host", apply)


def _resizes_to_data_size(node: Node) -> bool:
    sizes = node.input(3) if node.kind == "Resize" else None
    return sizes is not None and any(map(dims.depends_on_data, sizes.fact.elements or ()))


def _find_rtx_limit(node: Node) -> str:
    if node.kind in NEED_SHAPE_IN_ADVANCE:
        return "but must be known before the engine runs"
    if not is_window(node) and (owner := _find_undecided_owner(node)):
        return f"which is unsupported inside the {owner.op} '{owner.label}'"
    return ""
