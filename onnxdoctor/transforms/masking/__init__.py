"""Masked reads and writes without NonZero.

`y[mask] = f(x[mask])` exports as NonZero, GatherND, f and ScatterND. If f treats each row by
itself, it can as well run on every row, and Where can then keep those that the mask picks.
"""

from collections.abc import Sequence

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import require
from onnxdoctor.ir import edit, types
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.ir.schema import argument, schema
from onnxdoctor.transforms import helpers as f
from onnxdoctor.transforms.masking.region import Region, row_axis
from onnxdoctor.transforms.replacement import replace_node


def dense_fix(non_zero: Node) -> Fix:
    """Cures every NonZero of the same mask. Raises CannotFix."""
    require(schema("Range", non_zero.opset), "it needs Range; export at opset 11 or later")
    region = Region(non_zero)
    return Fix(
        "compute a masked read and write for every element, and choose with Where",
        lambda: _make_dense(region),
        notice="what ran on the selected elements now runs on all of them",
        whole_graph=True,
    )


def coordinates(b: Builder, places: Tensor, sizes: Sequence[Tensor]) -> Tensor:
    """Places in a flattened tensor, as NonZero lists them: one row for each axis."""
    rows: list[Tensor] = []
    for size in reversed(sizes[1:]):
        divisor = f.at_least(b, size, 1)
        outer = places / divisor
        rows.insert(0, places - outer * divisor)
        places = outer
    return b.Concat(*(f.unsqueeze(b, row, 0) for row in (places, *rows)), axis=0)


def _make_dense(region: Region) -> None:
    with Builder(region.graph, region.non_zeros[0].label) as b:
        mask = b.cast(region.mask, types.BOOL)
        mask = ~mask if region.is_negated else mask
        sizes = f.sizes_of(b, mask)
        total = f.product(b, sizes)
        flat = b.Reshape(mask, [-1])
        everywhere = coordinates(b, f.iota(b, total), sizes)
        for node in region.tallies:
            edit.set_input(node, 1, total)
        # A row that the mask leaves out may compute an index that is out of range.
        for node in region.lookups:
            size = b.size(node.inputs[0], node.attrs.get("axis", 0))
            size = b.cast(f.squeeze(b, size, 0), node.inputs[1].dtype)
            edit.set_input(node, 1, f.clamp(b, node.inputs[1], 0 - size, size - 1))

    def read(b: Builder, node: Node) -> Results:
        x = node.inputs[0]
        return f.reshape(b, x, total, *f.sizes_of(b, x)[len(sizes) :])

    def write(b: Builder, node: Node) -> Results:
        x, _, rows = node.inputs
        new = f.reshape(b, rows, *f.sizes_of(b, x))
        return b.Where(f.trailing(b, mask, f.rank_of(x) - len(sizes)), new, x)

    def deal_out(b: Builder, node: Node) -> Results:
        """The spare element serves rows before the first hit, and a source that is empty."""
        source = b.Concat(b.constant([0], node.inputs[0].dtype), node.inputs[0], axis=0)
        return b.Gather(source, b.CumSum(b.cast(flat, types.INT64), 0))

    def total_up(b: Builder, node: Node) -> Results:
        x = node.inputs[0]
        chosen = f.trailing(b, flat, f.rank_of(x) - 1 - row_axis(x))
        blank = {"ReduceMax": f.lowest, "ReduceMin": f.highest}.get(node.op, lambda dtype: 0)
        axes, keep = argument(node, "axes") or None, node.attrs.get("keepdims")
        kept = b.Where(chosen, x, blank(x.dtype))
        if node.op != "ReduceMean":
            return b.op(node.op, kept, axes, keepdims=keep)
        ones = b.Expand(b.cast(chosen, x.dtype), b.Shape(x))
        count = b.Max(b.ReduceSum(ones, axes, keepdims=keep), 1)
        return b.ReduceSum(kept, axes, keepdims=keep) / count

    for formula, nodes in (
        (write, region.writes),
        (total_up, region.reductions),
        (deal_out, region.prefixes),
        (read, region.reads),
        (lambda b, node: everywhere, region.non_zeros),
    ):
        for node in nodes:
            replace_node(node, formula)
