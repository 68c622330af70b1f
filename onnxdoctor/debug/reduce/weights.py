"""Take the user's weights out of a reduced model, as far as its failure survives that."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper

from onnxdoctor.debug.reduce.subsets import Subset
from onnxdoctor.io import ModelFile, byte_size
from onnxdoctor.ir.proto import copy, keep
from onnxdoctor.runtime.arrays import cast, is_float, limits

_SMALL_ENOUGH_BYTES = 1 << 16
# The rest are shapes, axes and indices.
_LEARNT_INTEGERS = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT4, TensorProto.UINT4)
_MOST_SINGLE_TRIES = 30


def without_weights(
    file: ModelFile, subset: Subset, fails: Callable[[Subset], bool]
) -> tuple[Subset, list[str], list[str]]:
    """The model, the weights that were replaced, and those that had to stay."""
    names = [tensor.name for tensor in subset.model.graph.initializer if _is_learnt(file, tensor)]
    replaced: list[str] = []
    for group in [names, *([name] for name in names[:_MOST_SINGLE_TRIES] if len(names) > 1)]:
        if not set(group) <= set(replaced):
            variants = [_replaced(file, subset, group, as_input) for as_input in (True, False)]
            distinct = variants[: 1 + (len(variants[0].feeds[0]) != len(variants[1].feeds[0]))]
            if (survivor := next(filter(fails, distinct), None)) is not None:
                subset, replaced = survivor, replaced + group
    return subset, replaced, [name for name in names if name not in replaced]


def _is_learnt(file: ModelFile, tensor: TensorProto) -> bool:
    if math.prod(tensor.dims) <= 1 or tensor.data_type == TensorProto.STRING:
        return False
    if tensor.data_type == TensorProto.INT32:  # The bias of a quantized layer.
        return math.prod(tensor.dims) > 8
    return tensor.data_type in _LEARNT_INTEGERS or is_float(file.array(tensor).dtype)


def _replaced(file: ModelFile, subset: Subset, names: list[str], as_input: bool) -> Subset:
    """Random values like the weights'. As an input, a big one takes no room in the file."""
    model, fed, tensors = copy(subset.model), {}, []
    for tensor in model.graph.initializer:
        if tensor.name not in names:
            tensors.append(tensor)
        elif as_input and (byte_size(tensor) or 0) > _SMALL_ENOUGH_BYTES:
            fed[tensor.name] = _random_like(file.array(tensor))
            info = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            model.graph.input.append(info)
        else:
            tensors.append(file.hold(_random_like(file.array(tensor))))
            tensors[-1].name = tensor.name
    keep(model.graph.initializer, tensors)
    return replace(subset, model=model, feeds=[feed | fed for feed in subset.feeds])


def _random_like(weights: np.ndarray) -> np.ndarray:
    """Only the size of the values carries over, to one digit, and whether any is negative."""
    numbers = np.nan_to_num(cast(weights, np.dtype(np.float32)), posinf=0, neginf=0)
    size = float(f"{2 * np.abs(numbers).mean(dtype=np.float64):.1g}")
    low = -size if numbers.min() < 0 else size / 10
    values = np.random.default_rng(weights.size).uniform(low, size, weights.shape)
    return cast(np.clip(values, *limits(weights.dtype)), weights.dtype)
