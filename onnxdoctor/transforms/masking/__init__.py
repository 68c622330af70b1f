"""Masked reads and writes without NonZero.

`y[mask] = f(x[mask])` exports as NonZero, GatherND, f and ScatterND. If f handles each row
independently, it can run on every row, and Where can then keep those that the mask selects.
"""

from collections.abc import Sequence

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import require
from onnxdoctor.ir import edit, types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.schema import find_schema, get_argument
from onnxdoctor.transforms import helpers as f
from onnxdoctor.transforms.masking.region import MaskedRegion, find_row_axis
from onnxdoctor.transforms.replacement import replace_node


def plan_dense_mask(non_zero: Node) -> Fix:
    """Removes every NonZero of the same mask."""
    require(
        find_schema("Range", non_zero.opset), "the fix needs Range; export with opset 11 or later"
    )
    region = MaskedRegion(non_zero)
    summary = "replace the NonZero of a masked read or write with Where"
    notice = "the nodes that ran on the selected elements now run on all of them"
    return Fix(summary, lambda: _make_dense(region), notice=notice, whole_graph=True)


def emit_coordinates(b: Builder, indices: Tensor, sizes: Sequence[Tensor]) -> Tensor:
    """Indices into a flattened tensor, as NonZero lists them: one row for each axis."""
    rows: list[Tensor] = []
    for size in reversed(sizes[1:]):
        divisor = f.at_least(b, size, 1)
        outer = indices / divisor
        rows.insert(0, indices - outer * divisor)
        indices = outer
    return b.Concat(*(f.unsqueeze(b, row, 0) for row in (indices, *rows)), axis=0)


def _make_dense(region: MaskedRegion) -> None:
    with Builder(region.graph, region.non_zeros[0].label) as b:
        mask = b.cast(region.mask, types.BOOL)
        mask = ~mask if region.is_negated else mask
        sizes = f.get_sizes(b, mask)
        total = f.product(b, sizes)
        flat = b.Reshape(mask, [-1])
        all_indices = emit_coordinates(b, f.iota(b, total), sizes)
        for node in region.expansions:
            edit.set_input(node, 1, total)
        # A row that the mask leaves out may compute an index that is out of range.
        for node in region.lookups:
            size = b.size(node.inputs[0], node.attrs.get("axis", 0))
            size = b.cast(f.squeeze(b, size, 0), node.inputs[1].dtype)
            edit.set_input(node, 1, f.clamp(b, node.inputs[1], 0 - size, size - 1))

    def read(b: Builder, node: Node) -> Results:
        x = node.inputs[0]
        return f.reshape(b, x, total, *f.get_sizes(b, x)[len(sizes) :])

    def write(b: Builder, node: Node) -> Results:
        x, _, rows = node.inputs
        new = f.reshape(b, rows, *f.get_sizes(b, x))
        return b.Where(f.trailing(b, mask, f.get_rank(x) - len(sizes)), new, x)

    def distribute(b: Builder, node: Node) -> Results:
        """The extra element is for rows before the first selected one, and for an empty source."""
        source = b.Concat(b.constant([0], node.inputs[0].dtype), node.inputs[0], axis=0)
        return b.Gather(source, b.CumSum(b.cast(flat, types.INT64), 0))

    def reduce(b: Builder, node: Node) -> Results:
        x = node.inputs[0]
        chosen = f.trailing(b, flat, f.get_rank(x) - 1 - find_row_axis(x))
        blank = {"ReduceMax": f.lowest, "ReduceMin": f.highest}.get(node.op, lambda dtype: 0)
        axes, keep = get_argument(node, "axes") or None, node.attrs.get("keepdims")
        kept = b.Where(chosen, x, blank(x.dtype))
        if node.op != "ReduceMean":
            return b.op(node.op, kept, axes, keepdims=keep)
        ones = b.Expand(b.cast(chosen, x.dtype), b.Shape(x))
        count = b.Max(b.ReduceSum(ones, axes, keepdims=keep), 1)
        return b.ReduceSum(kept, axes, keepdims=keep) / count

    for emit, nodes in (
        (write, region.writes),
        (reduce, region.reductions),
        (distribute, region.prefixes),
        (read, region.reads),
        (lambda b, node: all_indices, region.non_zeros),
    ):
        for node in nodes:
            replace_node(node, emit)
