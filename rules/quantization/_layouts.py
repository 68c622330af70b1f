"""The limits on Q and DQ that no other zero point or type of levels gets round."""

from collections.abc import Iterator

from onnxdoctor.ir import dims, types
from onnxdoctor.rule_api import Node, Origin
from onnxdoctor.targets import RTX, Releases, releases
from onnxdoctor.transforms.quantization.schemes import QUANTIZERS, Scheme

EXPLICIT = releases("8.0-, rtx")  # those with layers for Q and DQ
Fault = tuple[str, Releases]


def layout_faults(node: Node, scheme: Scheme) -> Iterator[Fault]:
    x, scale = node.inputs[0], scheme.scale
    if node.kind in QUANTIZERS and x.dtype == types.INT32:
        yield f"{node.op} gets the INT32 tensor '{x.name}'", EXPLICIT
    if not scale.is_stored and scale.origin is not Origin.CONSTANT:
        yield f"its scale '{scale.name}' is computed at run time", releases("7.0-7.2")
    if x.shape is None or scale.shape is None:
        return
    count = dims.volume(x.shape)
    if scheme.dtype in (types.INT4, types.UINT4, types.FP4) and isinstance(count, int):
        if count % 2:
            yield (
                f"4-bit levels come in pairs, but {x} has {count} elements",
                releases("10.0-, rtx"),
            )
        elif isinstance(x.shape[-1], int) and x.shape[-1] % 2:
            yield f"4-bit levels need an even last dimension, unlike {x}", releases("10.0-10.1")
    if scheme.is_per_tensor or not -len(x.shape) <= scheme.axis < len(x.shape):
        return
    axis = scheme.axis % len(x.shape)
    if scheme.block:
        yield from _block_faults(node, scheme, axis)
    elif not isinstance(x.shape[axis], int):
        yield f"it has a scale for each position on axis {axis} of {x}, which is dynamic", EXPLICIT


def has_short_block(node: Node, scheme: Scheme) -> bool:
    """The parser infers the size of the blocks from their number, and ignores `block_size`."""
    shape = node.inputs[0].static_shape
    if not scheme.block or scheme.is_per_tensor or not shape:
        return False
    return shape[scheme.axis % len(shape)] % scheme.block != 0


def _block_faults(node: Node, scheme: Scheme, axis: int) -> Iterator[Fault]:
    shape = node.inputs[0].shape or ()
    if len(scheme.scale.shape or shape) != len(shape):
        # Not valid ONNX. The parser takes a vector of scales for one scale a position.
        if isinstance(shape[axis], int) and scheme.scale.static_shape not in (None, (shape[axis],)):
            yield f"its scales {scheme.scale} don't have the rank of its input", releases("rtx")
        return
    size, blocks = shape[axis], (scheme.scale.shape or shape)[axis]
    if len(shape) == 1:
        yield "it quantizes a vector in blocks", releases("7.0-, rtx")
        return
    yield f"it quantizes in blocks of {scheme.block}", releases("7.0-8.6")
    if isinstance(size, int) and isinstance(blocks, int) and blocks and size % blocks:
        yield f"its {blocks} blocks do not divide the {size} elements", releases("10.0-, rtx")
    elif size == blocks:
        yield "its blocks hold one element each", releases("10.0-, rtx")
    elif axis < len(shape) - 2:
        yield f"its blocks lie along axis {axis}, not along one of the last two", RTX
