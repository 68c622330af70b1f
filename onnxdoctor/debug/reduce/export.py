"""Makes a reduced model fit for a bug report, without the user's weights."""

import math
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from onnxdoctor.debug.reduce.subsets import Subset
from onnxdoctor.io import ModelFile, compute_byte_size
from onnxdoctor.ir.proto import copy, infer_value_infos, keep
from onnxdoctor.runtime.arrays import Feed, cast, get_value_range, is_float

_MAX_INLINE_BYTES = 1 << 16
# Other integers are shapes, axes and indices.
_QUANTIZED_TYPES = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT4, TensorProto.UINT4)
_MAX_SINGLE_TRIES = 30


def strip_weights(
    file: ModelFile, subset: Subset, fails: Callable[[Subset], bool]
) -> tuple[Subset, list[str], list[str]]:
    """The model, the weights that were randomized, and those that its failure needs."""
    names = [tensor.name for tensor in subset.model.graph.initializer if _is_trained(file, tensor)]
    replaced: list[str] = []
    for group in [names, *([name] for name in names[:_MAX_SINGLE_TRIES] if len(names) > 1)]:
        if not set(group) <= set(replaced):
            variants = [_randomize(file, subset, group, as_input) for as_input in (True, False)]
            distinct = variants[: 1 + (len(variants[0].feeds[0]) != len(variants[1].feeds[0]))]
            if (survivor := next(filter(fails, distinct), None)) is not None:
                subset, replaced = survivor, replaced + group
    return subset, replaced, [name for name in names if name not in replaced]


def _is_trained(file: ModelFile, tensor: TensorProto) -> bool:
    if math.prod(tensor.dims) <= 1 or tensor.data_type == TensorProto.STRING:
        return False
    if tensor.data_type == TensorProto.INT32:  # The bias of a quantized layer.
        return math.prod(tensor.dims) > 8
    return tensor.data_type in _QUANTIZED_TYPES or is_float(file.array(tensor).dtype)


def _randomize(file: ModelFile, subset: Subset, names: list[str], as_input: bool) -> Subset:
    """Random values like the weights'. As an input, a big one takes no room in the file."""
    model, fed, tensors = copy(subset.model), {}, []
    for tensor in model.graph.initializer:
        if tensor.name not in names:
            tensors.append(tensor)
        elif as_input and (compute_byte_size(tensor) or 0) > _MAX_INLINE_BYTES:
            fed[tensor.name] = _random_like(file.array(tensor))
            info = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            model.graph.input.append(info)
        else:
            tensors.append(file.hold(_random_like(file.array(tensor))))
            tensors[-1].name = tensor.name
    keep(model.graph.initializer, tensors)
    return replace(subset, model=model, feeds=[feed | fed for feed in subset.feeds])


def _random_like(weights: np.ndarray) -> np.ndarray:
    """Only the values' magnitude carries over, to one digit, and whether any is negative."""
    numbers = np.nan_to_num(cast(weights, np.dtype(np.float32)), posinf=0, neginf=0)
    size = float(f"{2 * np.abs(numbers).mean(dtype=np.float64):.1g}")
    low = -size if numbers.min() < 0 else size / 10
    values = np.random.default_rng(weights.size).uniform(low, size, weights.shape)
    return cast(np.clip(values, *get_value_range(weights.dtype)), weights.dtype)


def add_output_shapes(subset: Subset) -> Subset:
    """onnx.checker requires them."""
    model = copy(subset.model)
    keep(model.graph.output, infer_value_infos(model).graph.output)
    for value in model.graph.output:
        if value.type.HasField("tensor_type") and not value.type.tensor_type.HasField("shape"):
            value.type.tensor_type.shape.SetInParent()
            for _ in range(subset.ranks.get(value.name, 1)):
                value.type.tensor_type.shape.dim.add()
    return replace(subset, model=model)


def write_feed(feed: Feed, path: Path) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in feed.items():  # numpy.savez takes no input named "file".
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)
