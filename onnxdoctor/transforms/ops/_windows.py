"""The sliding windows of poolings and convolutions, one axis at a time."""

from dataclasses import dataclass

import numpy as np

from onnxdoctor.errors import require
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.graph import Node, Tensor
from onnxdoctor.transforms import helpers as h


@dataclass(frozen=True)
class Window:
    """How a window moves along one axis. The tensors are sizes."""

    axis: int
    size: Tensor  # of the input
    kernel: int
    stride: int
    dilation: int
    before: Tensor
    after: Tensor
    count: Tensor  # of the window's stops, and so of the output

    def positions(self, b: Builder) -> Tensor:
        """What each stop reads, as [count, kernel]. Those in the padding are out of range."""
        starts = h.iota(b, self.count) * self.stride - self.before
        return h.trailing(b, starts, 1) + np.arange(self.kernel) * self.dilation

    def read(self, b: Builder, x: Tensor, positions: Tensor) -> Tensor:
        """`x` with [count, kernel] in place of the axis. The padding holds the nearest element."""
        return b.Gather(x, h.clamp(b, positions, 0, self.size - 1), axis=self.axis)


def read_per_axis(node: Node, name: str, count: int, default: int = 1) -> list[int]:
    values = node.attrs.get(name) or [default] * count
    require(len(values) == count, f"its {name} {values} don't fit the input's rank")
    return values


def list_windows(b: Builder, node: Node, kernel: list[int]) -> list[Window]:
    x, count = node.inputs[0], len(kernel)
    require(h.rank_of(x) == count + 2, f"its kernel {kernel} doesn't fit the input's rank")
    strides, dilations = (
        read_per_axis(node, "strides", count),
        read_per_axis(node, "dilations", count),
    )
    require(min(*kernel, *strides, *dilations) > 0, "its kernel, strides or dilations are below 1")
    automatic = node.attrs.get("auto_pad", "NOTSET")
    pads = [0] * 2 * count if automatic == "VALID" else read_per_axis(node, "pads", 2 * count, 0)
    is_contested = automatic.startswith("SAME") and max(dilations) > 1
    require(not is_contested, "runtimes disagree on auto_pad with dilations; export it with pads")
    windows = []
    for index, (width, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True)):
        size, span = b.size(x, index + 2), (width - 1) * dilation + 1
        if automatic.startswith("SAME"):
            stops = (size + (stride - 1)) / stride
            total = h.at_least(b, (stops - 1) * stride + span - size, 0)
            before = (total + int(automatic == "SAME_LOWER")) / 2
            after = total - before
        else:
            before, after = b.constant([pads[index]]), b.constant([pads[count + index]])
            room = size + before + after - span
            if node.attrs.get("ceil_mode"):
                # A last window that would start in the padding is dropped.
                stops = h.at_most(b, room + (stride - 1), size + before - 1) / stride + 1
            else:
                stops = room / stride + 1
        windows.append(Window(index + 2, size, width, stride, dilation, before, after, stops))
    return windows


def has_redundant_pads(node: Node) -> bool:
    pads = node.attrs.get("pads")
    return pads is not None and not any(pads) and "SAME" in node.attrs.get("auto_pad", "")


def drop_zero_pads(b: Builder, node: Node) -> Results:
    """Drop the pads of zero that stand beside auto_pad."""
    return h.repeat_op(b, node, *node.inputs, pads=None)
