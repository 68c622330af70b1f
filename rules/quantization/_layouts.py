"""The limits on Q and DQ that no change of zero point or quantized type avoids."""

from collections.abc import Iterator

from onnxdoctor.ir import dims, types
from onnxdoctor.rule_api import Node, Origin
from onnxdoctor.targets import ALL, RTX, Releases, releases_with, releases_without
from onnxdoctor.transforms.quantization.schemes import QUANTIZERS, Scheme

Violation = tuple[str, Releases]  # a message, and the releases that have the limit


def check_layout(node: Node, scheme: Scheme) -> Iterator[Violation]:
    op, x, scale = node.op, node.inputs[0], scheme.scale
    if node.kind in QUANTIZERS and x.dtype == types.INT32:
        yield f"{op} does not support the INT32 input '{x.name}'", releases_with("qdq-layers")
    if not scale.is_stored and scale.origin is not Origin.CONSTANT:
        message = f"{op} needs a constant scale, but '{scale.name}' is computed at run time"
        yield message, releases_without("qdq-computed-scale")
    if x.shape is None or scale.shape is None:
        return
    count = dims.compute_volume(x.shape)
    if scheme.dtype in (types.INT4, types.UINT4, types.FP4) and isinstance(count, int):
        need = f"{types.format_type(scheme.dtype)} tensors need an even"
        if count % 2:
            message = f"{need} element count, but {x} has {count}"
            yield message, releases_with("qdq-4-bit-needs-even-volume")
        elif isinstance(x.shape[-1], int) and x.shape[-1] % 2:
            message = f"{need} last dimension, but {x} has {x.shape[-1]}"
            yield message, releases_with("qdq-4-bit-needs-even-last-dimension")
    if scheme.is_per_tensor or not -len(x.shape) <= scheme.axis < len(x.shape):
        return
    axis = scheme.axis % len(x.shape)
    if scheme.block:
        yield from _check_blocks(node, scheme, axis)
    elif not isinstance(x.shape[axis], int):
        message = f"Per-axis {op} needs a static dimension, but axis {axis} of {x} is dynamic"
        yield message, releases_with("qdq-layers")


def has_short_block(node: Node, scheme: Scheme) -> bool:
    """The parser infers the block size from the number of scales, and ignores `block_size`."""
    shape = node.inputs[0].static_shape
    if not scheme.block or scheme.is_per_tensor or not shape:
        return False
    return shape[scheme.axis % len(shape)] % scheme.block != 0


def _check_blocks(node: Node, scheme: Scheme, axis: int) -> Iterator[Violation]:
    op, shape = node.op, node.inputs[0].shape or ()
    if len(scheme.scale.shape or shape) != len(shape):
        # Not valid ONNX. The parser reads a vector of scales as per-axis.
        if isinstance(shape[axis], int) and scheme.scale.static_shape not in (None, (shape[axis],)):
            yield f"Blocked {op} needs a scale of its input's rank, not {scheme.scale}", RTX
        return
    size, blocks = shape[axis], (scheme.scale.shape or shape)[axis]
    if len(shape) == 1:
        yield f"{op} does not support blocked quantization of a vector", ALL
        return
    blocked = releases_with("qdq-blocks")
    yield f"{op} does not support blocked quantization (block size {scheme.block})", ALL - blocked
    if isinstance(size, int) and isinstance(blocks, int) and blocks and size % blocks:
        yield f"{op} needs equal blocks, but {blocks} blocks do not divide {size} elements", blocked
    elif size == blocks:
        yield f"{op} does not support blocks of one element", blocked
    elif axis < len(shape) - 2:
        yield f"{op} supports blocks only along the last two axes, not axis {axis}", RTX
