"""The sliding windows of poolings and convolutions, one axis at a time."""

from typing import NamedTuple

import numpy as np

from onnxdoctor.transforms import helpers as h
from onnxdoctor.transforms.ops import Builder, Node, Results, Tensor, require


class Window(NamedTuple):
    """How a window moves along one axis. The tensors are dimensions."""

    axis: int
    size: Tensor  # of the input
    kernel: int
    stride: int
    dilation: int
    before: Tensor
    after: Tensor
    output_size: Tensor

    def positions(self, b: Builder) -> Tensor:
        """The indices that are read, as [output, kernel]. Those in the padding are out of range."""
        starts = h.iota(b, self.output_size) * self.stride - self.before
        return h.trailing(b, starts, 1) + np.arange(self.kernel) * self.dilation

    def read(self, b: Builder, x: Tensor, positions: Tensor) -> Tensor:
        """`x` with [output, kernel] in place of the axis. The padding holds the nearest element."""
        return b.Gather(x, h.clamp(b, positions, 0, self.size - 1), axis=self.axis)


def read_steps(node: Node, count: int) -> tuple[list[int], list[int]]:
    return h.read_per_axis(node, "strides", count), h.read_per_axis(node, "dilations", count)


def list_windows(b: Builder, node: Node, kernel: list[int]) -> list[Window]:
    x, count = node.inputs[0], len(kernel)
    require(h.get_rank(x) == count + 2, f"the kernel {kernel} doesn't match the input's rank")
    strides, dilations = read_steps(node, count)
    require(min(*kernel, *strides, *dilations) > 0, "a kernel size, stride or dilation is below 1")
    automatic = node.attrs.get("auto_pad", "NOTSET")
    pads = [0] * 2 * count if automatic == "VALID" else h.read_per_axis(node, "pads", 2 * count, 0)
    is_contested = automatic.startswith("SAME") and max(dilations) > 1
    require(not is_contested, "runtimes disagree on auto_pad with dilations; export explicit pads")
    windows = []
    for index, (width, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True)):
        size, span = b.size(x, index + 2), (width - 1) * dilation + 1
        if automatic.startswith("SAME"):
            outputs = (size + (stride - 1)) / stride
            total = h.at_least(b, (outputs - 1) * stride + span - size, 0)
            before = (total + int(automatic == "SAME_LOWER")) / 2
            after = total - before
        else:
            before, after = b.constant([pads[index]]), b.constant([pads[count + index]])
            room = size + before + after - span
            if node.attrs.get("ceil_mode"):
                # A last window that would start in the padding is dropped.
                outputs = (h.at_most(b, room + (stride - 1), size + before - 1) + stride) / stride
            else:
                outputs = room / stride + 1
        windows.append(Window(index + 2, size, width, stride, dilation, before, after, outputs))
    return windows


def has_redundant_pads(node: Node) -> bool:
    pads = node.attrs.get("pads")
    return pads is not None and not any(pads) and "SAME" in node.attrs.get("auto_pad", "")


def drop_zero_pads(b: Builder, node: Node) -> Results:
    """Remove the all-zero pads beside auto_pad."""
    return h.repeat_op(b, node, *node.inputs, pads=None)
