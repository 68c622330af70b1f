"""Finds the nodes that work on the rows that a mask selects, and checks that rows never mix."""

import enum
from collections.abc import Iterable

from onnxdoctor.analysis.shape_tensors import list_size_inputs
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import dims, edit, types
from onnxdoctor.ir.dims import Dim
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Graph, Node, Tensor
from onnxdoctor.ir.op_traits import BROADCASTING, REDUCTIONS, RESHAPES, UNARY
from onnxdoctor.ir.schema import get_argument
from onnxdoctor.ir.traversal import list_consumers, list_reads, sort_nodes

_MASKABLE = frozenset({"ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"})
# With the axis that each works along unless told otherwise.
_ALONG_ONE_AXIS = {"ArgMax": 0, "ArgMin": 0, "Concat": 0, "Gather": 0, "Split": 0, "TopK": -1}
_ALONG_LAST_AXES = frozenset({"LayerNormalization", "LogSoftmax", "Softmax"})
# What `_find_root_mask` and `_find_summed_mask` may look through.
_MASK_COPIES = frozenset({"Cast", "Expand", "Identity", "Not", "ReduceSum", "Reshape"})


class RowRole(enum.Enum):
    ROWS = enum.auto()  # each row is computed from one selected element
    POSITIONS = enum.auto()  # rows that hold NonZero's own result
    UNIFORM = enum.auto()  # rows that are all equal
    ROW_INDEX = enum.auto()  # each row holds its own index
    OWN_ROW = enum.auto()  # indices for ScatterND, with which each row writes into itself
    SHAPE_ONLY = enum.auto()  # its values would change, so only its shape may be read
    SHAPE = enum.auto()  # a shape that holds the number of rows


_DATA = (RowRole.ROWS, RowRole.POSITIONS, RowRole.UNIFORM)


def find_row_axis(tensor: Tensor) -> int:
    axes = [axis for axis, size in enumerate(tensor.shape or ()) if dims.depends_on_data(size)]
    require(len(axes) == 1, f"'{tensor.name}' has no single axis for the selected rows")
    return axes[0]


class MaskedRegion:
    """Raises CannotFix if running on the unselected rows too could change a result."""

    def __init__(self, non_zero: Node) -> None:
        self.graph = non_zero.graph
        self.mask, self.is_negated = key = _find_root_mask(non_zero.inputs[0])
        self.non_zeros: list[Node] = []
        self.reads: list[Node] = []  # x[mask]
        self.writes: list[Node] = []  # y[mask] = rows
        self.reductions: list[Node] = []  # over the rows
        self.prefixes: list[Node] = []  # source[:count], of masked_scatter
        self.expansions: list[Node] = []  # Expand to mask.sum()
        self.lookups: list[Node] = []  # with indices that the rows compute
        self._roles: dict[Tensor, RowRole] = {}
        self._counts: set[Dim] = set()
        shape = self.mask.shape
        require(shape and not any(map(dims.depends_on_data, shape)), "the mask's shape is unknown")
        for node in sort_nodes(_find_candidates(self.mask, self.graph)):
            if node.kind == "NonZero" and _find_root_mask(node.inputs[0]) == key:
                self.non_zeros.append(node)
                self._assign(node, RowRole.POSITIONS)
            elif node.kind == "Expand" and _find_summed_mask(node.inputs[1]) == key:
                require(node.outputs[0].rank == 1, f"{node} may mix the selected rows")
                self._require_aligned(node, node.inputs[:1])
                self.expansions.append(node)
                self._assign(node, self._roles.get(node.inputs[0], RowRole.UNIFORM))
            elif any(tensor in self._roles for tensor in list_reads(node)):
                require(not node.domain and not node.bodies, f"{node} reads the selected rows")
                self._assign(node, self._infer_role(node))
        require(non_zero in self.non_zeros, "the output of NonZero is unused")

    def _assign(self, node: Node, role: RowRole | None) -> None:
        for tensor in node.outputs:
            if role is not None and tensor.is_used:
                require(not tensor.is_output, f"the output '{tensor.name}' holds selected rows")
                self._roles[tensor] = role
                if role is not RowRole.SHAPE:
                    self._counts.add((tensor.shape or ())[find_row_axis(tensor)])

    def _infer_role(self, node: Node) -> RowRole | None:
        """None where the outputs no longer depend on how many rows there are."""
        roles = [self._roles.get(tensor) for tensor in node.inputs]
        held = node.outputs[0].fact.elements
        if held is not None and None not in held and len(node.outputs) == 1:
            counts = set(filter(dims.depends_on_data, held))
            require(counts <= self._counts, f"{node} computes with the number of rows")
            return RowRole.SHAPE if counts else None
        require(RowRole.SHAPE_ONLY not in roles, f"{node} depends on the order of the rows")
        if node.op == "ScatterND":
            return self._check_scatter(node, roles)
        if node.op in ("Gather", "GatherElements", "GatherND") and roles[1]:
            return self._check_lookup(node, roles)
        if node.op in UNARY - {"Identity"} or node.op in BROADCASTING:
            return self._check_elementwise(node, roles)
        if node.op in REDUCTIONS:
            return self._check_reduction(node, roles)
        if node.op == "Concat":
            return self._check_concat(node, roles)
        return self._check_reshaping(node, roles) or self._check_other_axes(node, roles)

    def _check_reshaping(self, node: Node, roles: list[RowRole | None]) -> RowRole | None:
        x, y = node.inputs[0], node.outputs[0]
        if node.op == "ConstantOfShape":
            return RowRole.UNIFORM
        if node.op == "Range" and roles == [None, RowRole.SHAPE, None]:
            require([t.fact.elements for t in node.inputs[::2]] == [[0], [1]], f"{node} skips rows")
            return RowRole.ROW_INDEX
        if roles[0] is RowRole.SHAPE or set(roles[1:]) - {None, RowRole.SHAPE}:
            return None
        for given in list_size_inputs(node):
            is_from_data = given.origin is Origin.DATA and given not in self._roles
            require(not is_from_data, f"{node} has a shape that depends on other data")
        if node.op == "Expand":
            self._require_aligned(node, [x])
            return RowRole.ROWS if roles[0] is RowRole.POSITIONS else roles[0] or RowRole.UNIFORM
        if node.op == "Slice" and self._takes_count_rows(node):
            if roles[0] is None:
                require(x.rank == 1, f"{node} slices by the number of selected rows")
                self.prefixes.append(node)
            else:
                require(find_row_axis(x) == 0, f"{node} slices by the number of selected rows")
            return roles[0] or RowRole.ROWS
        if roles[0] and node.op in RESHAPES:
            require(_split_volume(x) == _split_volume(y), f"{node} mixes the selected rows")
            return roles[0]
        return roles[0] if node.op == "Transpose" and roles[0] in _DATA else None

    def _takes_count_rows(self, node: Node) -> bool:
        bounds = [t.fact.elements if t else None for t in map(node.input, range(1, 5))]
        start, end, axes, steps = bounds
        is_plain = start == [0] and (axes == [0] or not node.input(3))
        is_plain &= steps == [1] or not node.input(4)
        return is_plain and end is not None and end[0] in self._counts

    def _check_other_axes(self, node: Node, roles: list[RowRole | None]) -> RowRole:
        reason = f"{node} may mix the selected rows"
        require(roles[0] in _DATA and not any(roles[1:]), reason)
        rank, rows = node.inputs[0].rank or 0, find_row_axis(node.inputs[0])
        axes: Iterable[int]
        if node.op in _ALONG_ONE_AXIS:
            axes = [node.attrs.get("axis", _ALONG_ONE_AXIS[node.op])]
        elif node.op in _ALONG_LAST_AXES:
            axes = range(node.attrs.get("axis", -1 if node.opset >= 13 else 1) % rank, rank)
        elif node.op == "CumSum":
            axis = get_argument(node, "axis")
            axes = axis if isinstance(axis, list) else [axis]
        elif node.op == "Slice":
            axes = get_argument(node, "axes") or range(len(get_argument(node, "starts")))
        elif node.op == "Pad":
            pads, padded = get_argument(node, "pads"), get_argument(node, "axes") or range(rank)
            axes = [axis for i, axis in enumerate(padded) if any(pads[i :: len(padded)])]
        elif node.op in ("Gemm", "MatMul") and not node.attrs.get("transA"):
            require(node.inputs[1].rank in (1, 2), reason)
            self._require_aligned(node, node.inputs[2:])
            axes = [-1]
        else:
            raise CannotFix(reason)
        require(rows not in [axis % rank for axis in axes], reason)
        return RowRole.ROWS

    def _check_elementwise(self, node: Node, roles: list[RowRole | None]) -> RowRole:
        require(RowRole.SHAPE not in roles, f"{node} computes with the number of rows")
        divides = node.op in ("Div", "Mod") and node.inputs[1].dtype not in types.FLOATS
        require(not (divides and roles[1]), f"{node} could divide by zero in an unselected row")
        self._require_aligned(node, node.inputs)
        if any(role and role not in _DATA for role in roles):
            return RowRole.SHAPE_ONLY
        return RowRole.UNIFORM if set(roles) <= {None, RowRole.UNIFORM} else RowRole.ROWS

    def _require_aligned(self, node: Node, operands: Iterable[Tensor]) -> None:
        """An operand from outside must be the same for every row."""
        from_end = find_row_axis(node.outputs[0]) - (node.outputs[0].rank or 0)
        for tensor in operands:
            if tensor.name and tensor not in self._roles:
                shape = tensor.shape
                fits = shape is not None and (len(shape) < -from_end or shape[from_end] == 1)
                require(fits, f"{node} broadcasts the selected rows with '{tensor.name}'")

    def _check_reduction(self, node: Node, roles: list[RowRole | None]) -> RowRole | None:
        x, axes = node.inputs[0], get_argument(node, "axes")
        rank = x.rank or 0
        require(roles[0] in _DATA, f"{node} depends on the order of the rows")
        if not axes and node.attrs.get("noop_with_empty_axes"):
            return RowRole.ROWS
        if axes and find_row_axis(x) not in [axis % rank for axis in axes]:
            return RowRole.ROWS
        is_maskable = node.op in _MASKABLE and (node.op != "ReduceMean" or x.dtype in types.FLOATS)
        require(is_maskable and x.dtype != types.BOOL, f"{node} mixes the selected rows")
        self.reductions.append(node)
        return None

    def _check_concat(self, node: Node, roles: list[RowRole | None]) -> RowRole:
        y = node.outputs[0]
        rank, rows = y.rank or 0, find_row_axis(y)
        axis = node.attrs["axis"] % rank
        require(axis != rows, f"{node} appends to the selected rows")
        if all(role in _DATA for role in roles):
            return RowRole.ROWS
        numbered = roles[0] is RowRole.ROW_INDEX and (node.inputs[0].shape or ())[axis] == 1
        is_index = numbered and axis == rank - 1 and set(roles[1:]) <= {RowRole.UNIFORM}
        require(is_index and rows == 0, f"{node} depends on the order of the rows")
        return RowRole.OWN_ROW

    def _check_lookup(self, node: Node, roles: list[RowRole | None]) -> RowRole:
        x, indices = node.inputs
        reason = f"{node} may mix the selected rows"
        require(roles[1] in _DATA and not node.attrs.get("batch_dims"), reason)
        if node.op == "GatherElements":
            require(roles[0] in _DATA and x.rank, reason)
            axis = node.attrs.get("axis", 0) % (x.rank or 1)
            require(find_row_axis(x) == find_row_axis(indices) != axis, reason)
        else:
            require(roles[0] is None and x.shape, reason)
        if node.op != "GatherND":
            self.lookups.append(node)
        else:
            require(self._indexes_like_mask(x, indices), reason)
            self.reads.append(node)
        return RowRole.ROWS

    def _check_scatter(self, node: Node, roles: list[RowRole | None]) -> RowRole | None:
        x, indices, updates = node.inputs
        reason = f"{node} may mix the selected rows"
        require(roles[2] in _DATA and find_row_axis(updates) == 0, reason)
        if roles[0] in _DATA and roles[1] is RowRole.OWN_ROW and find_row_axis(x) == 0:
            return RowRole.ROWS
        is_plain = node.attrs.get("reduction", "none") == "none"
        require(roles[0] is None and is_plain and self._indexes_like_mask(x, indices), reason)
        self.writes.append(node)
        return None

    def _indexes_like_mask(self, x: Tensor, indices: Tensor) -> bool:
        shape = self.mask.shape or ()
        return (
            self._roles.get(indices) is RowRole.POSITIONS
            and (indices.shape or ())[1:] == (len(shape),)
            and (x.shape or ())[: len(shape)] == shape
        )


def _find_candidates(mask: Tensor, graph: Graph) -> list[Node]:
    """The nodes that may select by the mask, and those that a data-dependent size then reaches."""
    copies, found = [mask], []
    for tensor in copies:
        for node in tensor.consumers:
            if node.kind in _MASK_COPIES and node.inputs[0] is tensor:
                copies += node.outputs
            if node.kind in ("Expand", "NonZero") and node.graph is graph:
                found.append(node)
    seen = set(found)
    for node in found:
        sized = [t for t in node.outputs if _holds_data_size(t) and not _appends_rows(node)]
        more = [each for each in dict.fromkeys(list_consumers(node, sized)) if each not in seen]
        found += more
        seen.update(more)
    dead = edit.find_dead_nodes(graph.model)
    return [node for node in found if node not in dead]


def _appends_rows(node: Node) -> bool:
    """No region goes on past such a node."""
    shape = node.outputs[0].shape if node.kind == "Concat" and len(node.inputs) > 1 else None
    return bool(shape and dims.depends_on_data(shape[node.attrs["axis"]]))


def _holds_data_size(tensor: Tensor) -> bool:
    held = () if tensor.fact.symbolic is None else tensor.fact.symbolic.flat
    return any(map(dims.depends_on_data, (*(tensor.shape or ()), *held)))


def _find_root_mask(mask: Tensor) -> tuple[Tensor, bool]:
    """What a mask is a copy of, and whether it is negated."""
    is_negated = False
    while (node := mask.producer) and node.inputs:
        source = node.inputs[0]
        is_copy = node.kind == "Identity" or (node.kind == "Cast" and source.dtype == types.BOOL)
        is_idle = node.kind == "Expand" and mask.shape is not None and source.shape == mask.shape
        if not (is_copy or is_idle or node.kind == "Not"):
            break
        mask, is_negated = source, is_negated != (node.kind == "Not")
    return mask, is_negated


def _find_summed_mask(count: Tensor) -> tuple[Tensor, bool] | None:
    """The mask whose true elements `count` adds up, as PyTorch's newer exporter writes it."""
    total = count.producer
    if total is None or total.kind != "ReduceSum" or count.shape != (1,):
        return None
    mask = total.inputs[0]
    while (node := mask.producer) and node.kind in ("Cast", "Reshape"):
        if node.kind == "Cast" and mask.dtype not in (types.INT32, types.INT64):
            break
        mask = node.inputs[0]
    return _find_root_mask(mask) if mask.dtype == types.BOOL else None


def _split_volume(tensor: Tensor) -> tuple[Dim, Dim]:
    """That of the axes before the rows, and that of those after."""
    shape, axis = tensor.shape or (), find_row_axis(tensor)
    return dims.compute_volume(shape[:axis]), dims.compute_volume(shape[axis + 1 :])
