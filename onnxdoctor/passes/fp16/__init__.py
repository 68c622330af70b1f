"""Conversion to FP16. Nodes that would overflow or lose accuracy stay in FP32."""

import tempfile
from collections import Counter
from pathlib import Path

from onnxdoctor.core.context import Context
from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import require
from onnxdoctor.ir import types
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.ir.graph import Model, Node
from onnxdoctor.passes.base import Pass
from onnxdoctor.passes.fp16 import sensitivity
from onnxdoctor.passes.fp16.selection import drop_data_movement, partition_nodes
from onnxdoctor.passes.fp16.sensitivity import MAX_ERROR, NEGLIGIBLE, get_error
from onnxdoctor.runtime.compare.comparator import Comparator, Comparison
from onnxdoctor.runtime.feeds.input_specs import adapt_feed, list_input_specs
from onnxdoctor.text import pluralize
from onnxdoctor.transforms.precision.insert_casts import recast

SENSITIVE = "their effect on the outputs' accuracy"


class ConvertToFp16(Pass):
    flag = "--fp16"

    def plan(self, context: Context) -> Fix | None:
        return _plan_conversion(context, self.original)


def _plan_conversion(context: Context, original: Comparator) -> Fix | None:
    model = context.model
    if not _computes_in(model, types.FLOAT):
        return None
    # The model as the fixes left it: the original lacks the tensors that they added.
    with tempfile.TemporaryDirectory(prefix="onnxdoctor-") as folder:
        proto, path = export_model(model), Path(folder, "float.onnx")
        model.file.write(proto, path, scratch=True)
        feeds = [adapt_feed(feed, list_input_specs(proto.graph)) for feed in original.feeds]
        with Comparator(path, profile=context.profile, feeds=feeds or None) as reference:
            ranges = reference.measure_ranges()
            safe, kept = partition_nodes(model, ranges)
            nodes = drop_data_movement(safe)
            measure = sensitivity.make_measure(model, path, reference)
            found = Comparison("not-run", reference.error)
            found = measure(nodes) if reference.feeds and nodes else found
            if (error := get_error(found)) > MAX_ERROR:
                sensitive = sensitivity.find_sensitive_nodes(nodes, error, measure)
                kept |= dict.fromkeys(sensitive, SENSITIVE)
                nodes = drop_data_movement([node for node in nodes if node not in kept])
                found = measure(nodes)
    if not nodes:
        is_converted = _computes_in(model, types.FLOAT16)
        require(is_converted or not kept, f"no node can run in FLOAT16: {_count_reasons(kept)}")
        return None
    summary = f"run {pluralize(len(nodes), 'node')} in FLOAT16"
    notices = [f"kept in FLOAT: {_count_reasons(kept)}"] if kept else []
    if not ranges:
        notices.append("the range of the values was not measured, so some may overflow")
    return Fix(
        f"{summary}, and keep these {len(kept)} in FLOAT" if kept else summary,
        lambda: recast(nodes, types.FLOAT, types.FLOAT16),
        loss=_describe_loss(found),
        notice="; ".join(notices),
        places=tuple(node.label for node in model.graph.nodes if node in kept),
    )


def _computes_in(model: Model, dtype: int) -> bool:
    return any(tensor.dtype == dtype for node in model.graph.nodes for tensor in node.outputs)


def _count_reasons(kept: dict[Node, str]) -> str:
    return "; ".join(f"{count} for {reason}" for reason, count in Counter(kept.values()).items())


def _describe_loss(found: Comparison) -> str:
    if found.status == "not-run":
        return f"values are rounded to FLOAT16; not measured: {found.reason}"
    moved = (
        f"with every FLOAT16 result rounded, outputs move by up to {found.largest_difference:.2g}"
    )
    if found.largest_difference < NEGLIGIBLE:
        return moved
    return f"{moved} ({found.relative_difference:.2%} RMS)"
