"""How many of NonMaxSuppression's rows the rest of the model reads. No more need be found."""

from collections.abc import Iterator

from onnxdoctor.ir import dims
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.op_traits import ELEMENTWISE, RESHAPES
from onnxdoctor.ir.schema import NotConstant, get_argument
from onnxdoctor.ir.traversal import skip_copies

_BY_ROW = ELEMENTWISE | RESHAPES | {"Concat", "Gather", "GatherND", "Slice", "Split", "Transpose"}
# What tf2onnx puts between the NMS and the TopK of combined_non_max_suppression.
_SORTING_BY_IMAGE = _BY_ROW | {"CumSum", "Pad", "Range", "ScatterND", "Shape"}


def count_leading_rows(selected: Tensor, of_outputs: int | None) -> int | None:
    """Where only the first rows are read, as by `keep[:100]` or by an output that is cut off."""
    most, pending = 0, [selected]
    region, readers = {selected}, dict[Node, None]()
    for tensor in pending:
        graph, found = tensor.graph, list[Tensor]()
        if graph and tensor.is_output and graph.owner is None:
            if of_outputs is None:
                return None
            most = max(most, of_outputs)
        elif graph and tensor.is_output and graph.owner:
            if graph.owner.kind != "If":
                return None
            found += [
                y for y, x in zip(graph.owner.outputs, graph.outputs, strict=False) if x is tensor
            ]
        for node in tensor.consumers:
            if (end := _find_end(node, tensor)) is not None:
                most = max(most, end)
            elif _keeps_rows(node, tensor):
                found += node.outputs
                readers[node] = None
            else:
                return None
        pending += [each for each in found if each not in region]
        region.update(found)
    for node in readers:
        others = node.inputs[node.op in ("Gather", "GatherND") :]
        if any(t not in region and _find_row_axes(t) != [] for t in others if t.name):
            return None
    return most or None


def _find_row_axes(x: Tensor) -> list[int] | None:
    if x.shape is None:
        return None
    return [axis for axis, size in enumerate(x.shape) if dims.depends_on_data(size)]


def _find_end(node: Node, x: Tensor) -> int | None:
    if node.kind != "Slice" or node.inputs[0] is not x or not x.rank:
        return None
    try:
        starts, ends, axes, steps = (
            get_argument(node, n) for n in ("starts", "ends", "axes", "steps")
        )
    except NotConstant:
        return None
    is_leading = starts == [0] and steps in (None, [1]) and 0 <= ends[0] < 2**24
    return ends[0] if is_leading and _find_row_axes(x) == [(axes or [0])[0] % x.rank] else None


def _keeps_rows(node: Node, x: Tensor) -> bool:
    """Whether each row of the outputs comes from that row of `x` alone."""
    rows = _find_row_axes(x)
    if node.kind not in _BY_ROW or not rows or rows[1:]:
        return False
    shape = x.shape or ()
    size = shape[rows[0]]
    for y in node.outputs:
        if [each for each in y.shape or () if dims.depends_on_data(each)] != [size]:
            return False
    if node.op == "Slice":  # a reversal keeps the size
        steps = node.input(4)
        return node.inputs[0] is x and (not steps or min(steps.fact.elements or [0]) > 0)  # type: ignore[operator, type-var]
    if node.op == "Reshape":
        before = (node.outputs[0].shape or ())[: (node.outputs[0].shape or ()).index(size)]
        return dims.compute_volume(before) == dims.compute_volume(shape[: rows[0]])
    if node.op == "Gather" and node.inputs[0] is x:
        return bool(node.attrs.get("axis", 0) % len(shape) != rows[0])
    return node.op != "GatherND" or (node.inputs[0] is not x and not node.attrs.get("batch_dims"))


def count_best_per_image(nms: Node) -> int | None:
    """Where only each image's best are read, whatever their class, as tf2onnx has it."""
    selected = nms.outputs[0]
    for scores in _list_outputs(selected, "GatherND", 1):
        if scores.producer is None or scores.producer.inputs[0] is not nms.inputs[1]:
            continue
        for table in _list_outputs(scores, "ScatterND", 2):
            top_k, *others = table.consumers or [nms]
            if others or top_k.kind != "TopK" or table.rank != 2 or table.is_output:
                continue
            k = top_k.inputs[-1].fact.value
            is_best = top_k.attrs.get("largest", 1) and top_k.attrs.get("axis", -1) in (-1, 1)
            if is_best and k is not None and _is_read_only_through(nms, top_k):
                return int(k.item())
    return None


def _list_outputs(x: Tensor, kind: str, index: int) -> Iterator[Tensor]:
    return (n.outputs[0] for n in x.consumers if n.kind == kind and n.input(index) is x)


def _is_read_only_through(nms: Node, top_k: Node) -> bool:
    scatter = top_k.inputs[0].producer
    points = scatter.inputs[1].producer if scatter else None
    column = skip_copies(points.inputs[0], RESHAPES).producer if points else None
    if not (points and points.kind == "Concat" and column and column.kind == "Slice"):
        return False
    if column.inputs[0] is not nms.outputs[0] or column.inputs[1].fact.elements != [0]:
        return False  # the table's rows are not the images
    ranks = [top_k.outputs[1]]
    for tensor in ranks:
        kinds = ("Add", "Cast", "GatherElements", "Pad")
        ranks += [n.outputs[0] for n in tensor.consumers if n.kind in kinds]
    pending = [nms.outputs[0]]
    for tensor in pending:
        if tensor.is_output:
            return False
        for node in tensor.consumers:
            if node is top_k or (node.op.startswith("Gather") and node.inputs[1] in ranks):
                continue
            if node.kind not in _SORTING_BY_IMAGE:
                return False
            pending += [each for each in node.outputs if each not in pending]
    return True
