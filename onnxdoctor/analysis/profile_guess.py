"""Guessing input shapes where the user gave no optimization profile."""

import math
from collections.abc import Mapping

from onnxdoctor.ir.graph import Model, Tensor
from onnxdoctor.ir.shape_inference import infer_at_shapes

_COMMON_DIMENSIONS = (224, 640, 512, 64, 16000, 1)


def guess_shapes(
    model: Model, inputs: list[Tensor], given: Mapping[str, tuple[int, ...]]
) -> dict[str, tuple[int, ...]]:
    """A batch of 1, and for other axes the first common dimension at which no node fails."""
    batches = {tensor.shape[0] for tensor in inputs if tensor.shape}

    def fill(tensor: Tensor, size: int) -> tuple[int, ...]:
        if tensor.static_shape is not None:  # a shape tensor, whose profile holds its values
            return (size,) * math.prod(tensor.static_shape)
        return tuple(
            d if isinstance(d, int) else 1 if d in batches or "batch" in str(d).lower() else size
            for d in tensor.shape or ()
        )

    guesses = [{each.name: fill(each, size) for each in inputs} for size in _COMMON_DIMENSIONS]
    valid = (
        each
        for each in guesses
        if not each or not infer_at_shapes(model, {**given, **each}).certain
    )
    return next(valid, guesses[0])
