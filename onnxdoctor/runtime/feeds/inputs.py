"""What a model declares about its inputs, and fitting a feed to that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, TypeProto, helper

from onnxdoctor.core.profile import BOUNDS, Profile
from onnxdoctor.errors import UsageError
from onnxdoctor.runtime.arrays import Feed, Value, cast, is_float, is_integer, is_native, limits
from onnxdoctor.text import join_words, suggest

# Exporters write these for "unknown". Axes that share one need not be equal.
_PLACEHOLDERS = frozenset({"", "?", "-1", "none", "unk", "unknown", "dynamic"})


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype | None  # None for a map, or where the model gives no type.
    dims: tuple[int | str, ...] | None  # A dynamic axis is a name, made up if it had none.
    sequence: bool = False

    @property
    def dynamic(self) -> bool:
        return self.dims is None or any(isinstance(dim, str) for dim in self.dims)

    @property
    def shown(self) -> str:
        dims = ("?" if str(dim)[0] == "?" else str(dim) for dim in self.dims or ())
        return f"[{', '.join(dims)}]"

    def takes(self, shape: tuple[int, ...]) -> bool:
        return self.dims is None or (
            len(shape) == len(self.dims)
            and all(
                isinstance(d, str) or d == size for d, size in zip(self.dims, shape, strict=True)
            )
        )

    def converted(self, value: Value) -> Value:
        if isinstance(value, list):
            return [self.converted(item) for item in value]
        return value if self.dtype is None or value is None else cast(np.asarray(value), self.dtype)


def inputs_of(graph: GraphProto) -> list[Input]:
    """The inputs that must be fed. Old models list their weights among them."""
    weights = {tensor.name for tensor in graph.initializer}
    weights.update(tensor.values.name for tensor in graph.sparse_initializer)
    return [describe(v.name, v.type) for v in graph.input if v.name not in weights]


def describe(name: str, declared: TypeProto) -> Input:
    sequence = False
    while (kind := declared.WhichOneof("value")) in ("optional_type", "sequence_type"):
        sequence |= kind == "sequence_type"
        declared = getattr(declared, kind).elem_type
    tensor = declared.tensor_type
    try:
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    except KeyError:
        dtype = None
    if not tensor.HasField("shape"):
        return Input(name, dtype, None, sequence)
    dims: list[int | str] = []
    for axis, dim in enumerate(tensor.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            dims.append(dim.dim_value)
        else:
            named = str(dim.dim_param).lower() not in _PLACEHOLDERS
            dims.append(str(dim.dim_param) if named else f"?{name}[{axis}]")
    return Input(name, dtype, tuple(dims), sequence)


def checked(feed: Feed, inputs: Sequence[Input], spare: Sequence[str] = ()) -> Feed:
    """The user's feed in the model's types. It may also hold the `spare` names."""
    names = [spec.name for spec in inputs]
    missing = [name for name in names if name not in feed]
    strangers = [name for name in feed if name not in names and name not in spare]
    if missing and strangers:
        hint = suggest(strangers[0], missing) or f" It needs {join_words(map(repr, missing))}."
        raise UsageError(f"The feed has '{strangers[0]}', which is no input of the model.{hint}")
    if missing:
        raise UsageError(f"The feed lacks the model's input {join_words(map(repr, missing))}.")
    return {spec.name: _checked_value(feed[spec.name], spec) for spec in inputs}


def _checked_value(value: Value, spec: Input) -> Value:
    if value is None or spec.dtype is None:
        return value
    if spec.sequence:
        return spec.converted(list(value))
    array = np.asarray(value)
    if array.dtype.kind == "V" and is_native(array.dtype) and not is_native(spec.dtype):
        # numpy.savez keeps only the bytes of BF16 and FP8.
        array = array.view(spec.dtype) if array.itemsize == spec.dtype.itemsize else array
    if array.size == 1 and spec.dims in ((), (1,)):
        array = array.reshape((1,) * len(spec.dims))
    if not spec.takes(array.shape):
        raise UsageError(
            f"The feed's '{spec.name}' has shape {list(array.shape)}, "
            f"but the model takes {spec.shown}."
        )
    numeric = is_float(array.dtype) or is_integer(array.dtype) or array.dtype == bool
    if array.dtype != spec.dtype and (
        numeric == (spec.dtype.kind == "O")
        or (is_integer(spec.dtype) and _loses(array, spec.dtype))
    ):
        raise UsageError(
            f"The feed's '{spec.name}' is {array.dtype.name}, "
            f"with values that the model's {spec.dtype.name} input cannot hold."
        )
    return spec.converted(array)


def _loses(array: np.ndarray, dtype: np.dtype) -> bool:
    low, high = limits(dtype)
    numbers = cast(array, np.dtype(np.float64))
    return not np.all((numbers >= low) & (numbers <= high) & (numbers == np.round(numbers)))


def fitted(feed: Feed, inputs: Sequence[Input]) -> Feed:
    """The feed for a model that may have lost inputs or changed their types."""
    return {spec.name: spec.converted(feed[spec.name]) for spec in inputs if spec.name in feed}


def check_profile(profile: Profile, inputs: Sequence[Input]) -> None:
    specs = {spec.name: spec for spec in inputs}
    for name in profile.names:
        if name not in specs:
            raise UsageError(f"The model has no input '{name}'.{suggest(name, specs)}")
        spec, bounds = specs[name], [profile.at(bound)[name] for bound in BOUNDS]
        # The entry of an input that decides a shape holds its values.
        vector = spec.dtype is not None and not is_float(spec.dtype) and len(spec.dims or ()) <= 1
        if misfit := next((s for s in bounds if not vector and not spec.takes(s)), None):
            raise UsageError(f"{list(misfit)} does not fit the input '{name}', {spec.shown}.")
        axes = list(zip(*bounds, strict=False))
        if any(not (low >= 0 or vector) or not low <= best <= high for low, best, high in axes):
            raise UsageError(f"The profile of '{name}' needs 0 <= min <= opt <= max on each axis.")
