"""Where the batch lies in each tensor."""

from onnxdoctor.errors import CannotFix
from onnxdoctor.ir import dims
from onnxdoctor.ir.dims import Dim, Shape, Size
from onnxdoctor.ir.graph import Model, Node, Tensor

_ALONG_AN_AXIS = ("Hardmax", "LogSoftmax", "LpNormalization", "Softmax", "TopK")


class Tracking:
    def __init__(self, model: Model, size: int, batch: Size) -> None:
        self._size, self._batch = size, batch
        tensors = [*model.inputs, *(t for node in model.graph.walk() for t in node.outputs)]
        self._old_shapes = {tensor: tensor.shape for tensor in tensors}
        # In an axis that merges several, the volume of those that come before the batch.
        self._before_batch: dict[Tensor, Dim] = {}

    def _follow(self, node: Node, x: Tensor) -> None:
        y, axis = next((t for t in node.outputs if t.name), x), self._axis(x)
        is_across = node.op in _ALONG_AN_AXIS and node.attrs.get("axis", -1) % (x.rank or 1) == axis
        is_lost = y.shape is not None and self._axis(y) is None and not self._is_vague(y)
        if is_lost or node.fault or is_across:
            raise CannotFix(
                f"{node} works across the batch of '{x.name}', or on one item of it; change that "
                "in the source model"
            )
        for output in node.outputs if x in self._before_batch else ():
            if self._axis(output) is not None and self._batch not in (output.shape or ()):
                self._before_batch.setdefault(output, self._before_batch[x])

    def _axis(self, tensor: Tensor) -> int | None:
        sizes = enumerate(tensor.shape or ())
        return next((axis for axis, size in sizes if self._has_batch(size)), None)

    def _has_batch(self, size: object) -> bool:
        return isinstance(size, Size) and size.mentions(self._batch)

    def _is_vague(self, tensor: Tensor) -> bool:
        """Whether inference lost a size that may be the batch."""
        return any(isinstance(size, Size) and "?" in size.formula() for size in tensor.shape or ())

    def _old(self, tensor: Tensor) -> Shape:
        shape = self._old_shapes.get(tensor, tensor.shape)
        if shape is None:
            raise CannotFix(
                f"the shape of '{tensor.name}' is unknown; set the inputs' with --shape"
            )
        return shape

    def _outer_volume(self, x: Tensor) -> Dim:
        return dims.volume(self._old(x)[: self._axis(x)]) * self._before_batch.get(x, 1)

    def _place_of_batch(self, shape: Shape, outer: Dim, node: Node) -> int:
        """The axis of a Reshape's result in which the batch lies, given what lies before it."""
        starts = [axis for axis in range(len(shape)) if dims.volume(shape[:axis]) == outer]
        if own := [axis for axis in starts if shape[axis] == self._size]:
            return own[0]
        # With a batch of 1, [time, features] could have it on either side: the last axis won't.
        if starts and not (self._size == 1 and 0 < starts[0] == len(shape) - 1):
            return starts[0]
        for axis in range(len(shape)):
            through = dims.volume(shape[: axis + 1])
            if through // (outer * self._size) * (outer * self._size) == through:
                return axis
        raise CannotFix(f"{node} leaves no axis for the batch; change that in the source model")
