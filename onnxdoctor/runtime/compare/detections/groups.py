"""Which outputs hold detections, and along which axis. A model does not say, so shapes must."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto

from onnxdoctor.ir.proto import (
    find_downstream,
    find_upstream,
    infer_value_infos,
    walk_graphs,
    walk_subgraphs,
)
from onnxdoctor.runtime.arrays import Feed, Value, get_shapes
from onnxdoctor.runtime.compare.detections.rows import Rows, is_whole
from onnxdoctor.runtime.compare.noise import find_index_producer, get_axis

_MAX_ROWS = 5000  # Matching takes time and memory by the square.


@dataclass(frozen=True)
class RowGroup:
    """Outputs that share a row axis: their first or, after a batch, their second."""

    names: tuple[str, ...]
    axis: int
    counts: tuple[str, ...] = ()  # Outputs that give the number of real rows of each image.

    def split(self, outputs: Feed) -> list[Rows]:
        """The rows of each image."""
        if not self.axis:
            return [Rows({name: outputs[name] for name in self.names})]
        images = range(len(outputs[self.names[0]]))
        return [Rows({name: outputs[name][i] for name in self.names}) for i in images]

    def describe_mismatch(self, expected: Feed, actual: Feed) -> dict[str, str]:
        """By output, where `actual` does not even have the form of the group."""
        first, axis, found = self.names[0], self.axis, {}
        for name in self.names:
            old, new = expected[name].shape, np.shape(actual[name])
            if (
                len(new) != len(old)
                or (*new[:axis], *new[axis + 1 :]) != (*old[:axis], *old[axis + 1 :])
                or new[axis] > _MAX_ROWS
            ):
                found[name] = f"has shape {list(new)}, not {list(old)}"
            elif first not in found and new[axis] != (rows := actual[first].shape[axis]):
                found[name] = f"has {new[axis]} rows, but '{first}' has {rows}"
        return found


def find_row_groups(
    model: ModelProto, feed: Feed, outputs: Feed, has_static_nms: bool = False
) -> list[RowGroup]:
    """Among the `outputs` that follow an NMS or a TopK."""
    graph = model.graph
    reached = find_downstream(graph, filter(_selects, graph.node))
    arrays = {n: value for n, value in outputs.items() if n in reached and _is_numeric(value)}
    if not arrays:
        return []
    nodes = list(walk_subgraphs(graph.node))
    # `fix` writes an NMS as a TopK and a Loop.
    suppresses = has_static_nms or any(_is_nms(n) or n.op_type == "Loop" for n in nodes)
    lengths = set[int | None]() if suppresses else _list_top_k_lengths(model)
    batches = {1, *(shape[0] for shape in get_shapes(feed).values() if len(shape) > 1)} - {0}
    groups = []
    for names, axis in _group_by_shape(arrays, batches, lengths):
        length = arrays[names[0]].shape[axis]
        # What follows a router's TopK has no rows, and indices are better judged by their scores.
        is_top_k = lengths & {length, None} and not any(
            find_index_producer(model, n) for n in names
        )
        if (suppresses or is_top_k) and length <= _MAX_ROWS:
            groups += [RowGroup(part, axis) for part in _split_images(graph, names, arrays)]
    return _attach_counts(groups, arrays)


def _is_nms(node: NodeProto) -> bool:
    return node.op_type == "NonMaxSuppression" or "NMS" in node.op_type  # as plugins are named


def _selects(node: NodeProto) -> bool:
    return any(inner.op_type == "TopK" or _is_nms(inner) for inner in walk_subgraphs([node]))


def _is_numeric(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OUSc"


def _list_top_k_lengths(model: ModelProto) -> set[int | None]:
    """None for one that is computed."""
    graphs = walk_graphs(infer_value_infos(model).graph)
    shapes = {
        v.name: v.type.tensor_type.shape.dim for g in graphs for v in (*g.value_info, *g.output)
    }
    lengths = set[int | None]()
    for node in (node for graph in graphs for node in graph.node if node.op_type == "TopK"):
        dims, axis = shapes.get(node.output[1], ()), get_axis(node)
        lengths.add((-len(dims) <= axis < len(dims) and dims[axis].dim_value) or None)
    return lengths


def _group_by_shape(
    arrays: Feed, batches: Collection[int], lengths: Collection[int | None]
) -> Iterator[tuple[list[str], int]]:
    for size, names in _group_by_size(arrays, list(arrays), 0).items():
        others = [n for n in names if arrays[n].size != size or not is_whole(arrays[n]).all()]
        shapes = [arrays[name].shape for name in others]
        # Boxes after a batch have three axes. Masks with no batch have four, the second of size 1.
        if (
            size in batches
            and all(len(shape) > 1 for shape in shapes)
            and any(len(s) == 3 or (len(s) > 3 and s[1] != 1) or s[1] in lengths for s in shapes)
        ):
            yield from ((part, 1) for part in _group_by_size(arrays, others, 1).values())
        elif others or size != 1:
            yield names, 0


def _group_by_size(arrays: Feed, names: Sequence[str], axis: int) -> dict[int, list[str]]:
    groups = defaultdict(list)
    for name in names:
        if arrays[name].ndim > axis:
            groups[arrays[name].shape[axis]].append(name)
    return groups


def _split_images(graph: GraphProto, names: list[str], arrays: Feed) -> list[tuple[str, ...]]:
    """torchvision repeats its outputs for each image, and two images may have as many rows."""
    forms = [(arrays[name].dtype, arrays[name].shape) for name in names]
    for period in range(1, len(names) // 2 + 1):
        if forms == forms[:period] * (len(names) // period):
            parts = [tuple(names[i : i + period]) for i in range(0, len(names), period)]
            upstream = (find_upstream(graph, part) for part in parts)
            sources = {frozenset(i for i in each if _selects(graph.node[i])) for each in upstream}
            if len(sources) == len(parts):
                return parts
    return [tuple(names)]


def _attach_counts(groups: list[RowGroup], arrays: Feed) -> list[RowGroup]:
    free = [name for name in arrays if not any(name in group.names for group in groups)]
    for index, group in enumerate(groups):
        real = [len(rows.drop_padding()) for rows in group.split(arrays)]
        free_counts = (name for name in free if arrays[name].size == len(real))
        counts = [name for name in free_counts if arrays[name].ravel().tolist() == real][:1]
        groups[index] = replace(group, counts=tuple(counts))
        free = [name for name in free if name not in counts]
    return groups
