"""Propagation of the batch axis through a graph."""

from onnxdoctor.errors import CannotFix
from onnxdoctor.ir import dims
from onnxdoctor.ir.dims import Dim, Shape, Size
from onnxdoctor.ir.graph import Model, Node, Tensor

ADVICE = "change that in the source model"
_ALONG_AN_AXIS = ("Hardmax", "LogSoftmax", "LpNormalization", "Softmax", "TopK")


class BatchAxisTracker:
    """Create it while the facts still hold the old, static batch size."""

    def __init__(self, model: Model, size: int, batch: Size) -> None:
        self.size, self.batch = size, batch
        tensors = [*model.inputs, *(t for node in model.graph.walk() for t in node.outputs)]
        self._old_shapes = {tensor: tensor.shape for tensor in tensors}
        # In an axis that merges several, the volume of those that come before the batch.
        self.before_batch: dict[Tensor, Dim] = {}

    def check_node(self, node: Node, x: Tensor) -> None:
        """Raises CannotFix unless the batch axis of the input `x` passes through the node."""
        y, axis = next((t for t in node.outputs if t.name), x), self.find_axis(x)
        is_across = node.op in _ALONG_AN_AXIS and node.attrs.get("axis", -1) % (x.rank or 1) == axis
        is_lost = y.shape is not None and self.find_axis(y) is None and not self._has_unknown_dim(y)
        if is_lost or node.fault or is_across:
            raise CannotFix(f"{node} mixes or indexes the batch axis of '{x.name}'; {ADVICE}")
        for output in node.outputs if x in self.before_batch else ():
            if self.find_axis(output) is not None and self.batch not in (output.shape or ()):
                self.before_batch.setdefault(output, self.before_batch[x])

    def find_axis(self, tensor: Tensor) -> int | None:
        sizes = enumerate(tensor.shape or ())
        return next((axis for axis, size in sizes if self.has_batch(size)), None)

    def has_batch(self, size: object) -> bool:
        return isinstance(size, Size) and size.mentions(self.batch)

    def _has_unknown_dim(self, tensor: Tensor) -> bool:
        """Whether inference lost a dimension that may be the batch."""
        return any(isinstance(size, Size) and "?" in size.formula() for size in tensor.shape or ())

    def old_shape(self, tensor: Tensor) -> Shape:
        shape = self._old_shapes.get(tensor, tensor.shape)
        if shape is None:
            raise CannotFix(f"'{tensor.name}' has an unknown shape; set the inputs with --shape")
        return shape

    def outer_volume(self, x: Tensor) -> Dim:
        return dims.compute_volume(self.old_shape(x)[: self.find_axis(x)]) * self.before_batch.get(
            x, 1
        )

    def find_reshaped_axis(self, shape: Shape, outer: Dim, node: Node) -> int:
        """The axis of a Reshape's result in which the batch lies, given what lies before it."""
        starts = [axis for axis in range(len(shape)) if dims.compute_volume(shape[:axis]) == outer]
        if own := [axis for axis in starts if shape[axis] == self.size]:
            return own[0]
        # With a batch of 1, [time, features] could have it on either side: the last axis won't.
        if starts and not (self.size == 1 and 0 < starts[0] == len(shape) - 1):
            return starts[0]
        for axis in range(len(shape)):
            through = dims.compute_volume(shape[: axis + 1])
            if through // (outer * self.size) * (outer * self.size) == through:
                return axis
        raise CannotFix(f"{node} has no output axis for the batch; {ADVICE}")
