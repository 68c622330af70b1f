"""Tolerances, and the element-wise difference between two outputs."""

from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, TensorProto

from onnxdoctor.ir.proto import walk_graphs
from onnxdoctor.runtime.arrays import Value, cast, get_value_range, is_float

# Larger values are masks or sentinels more often than data, and must not set the scale.
_MAX_TYPICAL = 1e4
_MIN_SLICE_ELEMENTS = 32


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `absolute + relative * |expected| + scaled * typical |expected|`."""

    relative: float
    absolute: float = 0.0
    scaled: float = 0.0
    rounding: float = 0.0  # The relative error of one operation, for the noise test. 0: no test.


TOLERANCES = {
    "fp32": Tolerance(1e-4, 2e-7, 1e-4, rounding=4e-6),
    "tf32": Tolerance(5e-3, 1e-6, 5e-3, rounding=2e-3),
    "fp16": Tolerance(1e-2, 1e-4, 1e-2, rounding=2e-3),
    "bf16": Tolerance(4e-2, 1e-4, 4e-2, rounding=1.6e-2),
}


def get_precision(model: ModelProto) -> str:
    """The coarsest floating-point type that the model computes in."""
    types = set()
    for graph in walk_graphs(model.graph):
        types |= {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        types |= {tensor.data_type for tensor in graph.initializer}
        attributes = (attribute for node in graph.node for attribute in node.attribute)
        types |= {each.i for each in attributes if each.name in ("to", "stash_type")}
    if TensorProto.BFLOAT16 in types:
        return "bf16"
    return "fp16" if TensorProto.FLOAT16 in types else "fp32"


@dataclass(frozen=True)
class Difference:
    """Errors are over the elements that are finite on both sides."""

    mismatch: str = ""  # Why the elements could not be compared at all.
    count: int = 0
    wrong: int = 0
    largest: float = 0.0
    largest_relative: float = 0.0
    rms: float = 0.0
    relative_rms: float = 0.0
    cosine: float = 1.0
    nans: int = 0
    infs: int = 0
    expected_nans: int = 0
    expected_infs: int = 0
    wrong_nonfinite: int = 0

    @property
    def close(self) -> bool:
        return not self.mismatch and not self.wrong

    def describe(self) -> str:
        if self.mismatch:
            return self.mismatch
        if self.wrong_nonfinite:
            return f"differs by NaN or Inf in {self.wrong_nonfinite} of {self.count} values"
        return f"differs by up to {self.largest:.3g} in {self.wrong} of {self.count} values"


def measure_error(
    expected: Value, actual: Value, tolerance: Tolerance, *, by_slice: bool = True
) -> Difference:
    if mismatch := _describe_mismatch(expected, actual):
        return Difference(mismatch)
    expected, actual = flatten(expected), flatten(actual)
    if (expected.dtype, actual.dtype) == (np.uint64, np.int64):  # How `fix` stores UINT64.
        actual = actual.view(np.uint64)
    wrong = find_wrong(expected, actual, tolerance, by_slice=by_slice)
    if expected.dtype.kind in "OUS":
        return Difference(count=expected.size, wrong=int(wrong.sum()))
    old, new = _to_float64(expected), _to_float64(actual)
    finite = np.isfinite(old) & np.isfinite(new)
    a, b = (old.ravel(), new.ravel()) if finite.all() else (old[finite], new[finite])
    with np.errstate(all="ignore"):
        error = np.abs(b - a)
        norm, other_norm, error_norm = (float(np.linalg.norm(v)) for v in (a, b, error))
        # Near zero, any error is relatively huge; the floor keeps the figure meaningful.
        floor = max(1e-3 * _compute_typical(np.abs(a)), 1e-30)
        cosine = float(a @ b) / norm / other_norm if norm and other_norm else norm == other_norm
        return Difference(
            count=int(old.size),
            wrong=int(wrong.sum()),
            largest=_to_finite(error.max(initial=0)),
            largest_relative=_to_finite((error / np.maximum(np.abs(a), floor)).max(initial=0)),
            rms=_to_finite(error_norm / max(a.size, 1) ** 0.5),
            relative_rms=_to_finite(error_norm / norm if norm else bool(error_norm)),
            cosine=min(_to_finite(cosine), 1.0),
            nans=int(np.isnan(new).sum()),
            infs=int(np.isinf(new).sum()),
            expected_nans=int(np.isnan(old).sum()),
            expected_infs=int(np.isinf(old).sum()),
            wrong_nonfinite=int((wrong & ~finite).sum()),
        )


def find_wrong(
    expected: np.ndarray, actual: np.ndarray, tolerance: Tolerance, *, by_slice: bool = True
) -> np.ndarray:
    """A mask of the wrong elements. Integers, booleans, strings, NaN and Inf must be equal."""
    if not is_float(expected.dtype) and not is_float(actual.dtype):
        if expected.dtype.kind == "V" or actual.dtype.kind == "V":
            return np.asarray(_to_float64(expected) != _to_float64(actual))
        return np.asarray(expected != actual)
    old, new = _to_float64(expected), _to_float64(actual)
    if is_float(expected.dtype):  # As a mask, the lowest number and -Inf mean the same.
        lowest = max(get_value_range(expected.dtype)[0], get_value_range(np.dtype(np.float32))[0])
        masked = (old <= lowest) & (new <= lowest)
        old, new = np.where(masked, 0, old), np.where(masked, 0, new)
    allowed = _compute_allowed(old, tolerance, by_slice)
    with np.errstate(all="ignore"):
        near = (np.abs(new - old) <= allowed) | (old == new) | (np.isnan(old) & np.isnan(new))
    return np.asarray(~near)


def measure_excess(expected: np.ndarray, actual: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """The error of each number, as a multiple of what is allowed. 0 for a NaN or Inf."""
    old, new = _to_float64(expected), _to_float64(actual)
    allowed = _compute_allowed(old, tolerance, True) if is_float(expected.dtype) else 0.5
    with np.errstate(all="ignore"):
        excess = np.asarray(np.abs(new - old) / np.maximum(allowed, 1e-30))
    excess[~np.isfinite(excess)] = 0
    return excess


def _compute_allowed(expected: np.ndarray, tolerance: Tolerance, by_slice: bool) -> np.ndarray:
    size = np.where(np.isfinite(expected), np.abs(expected), 0)
    scale = _compute_local_scale(size) if by_slice else _compute_typical(size)
    return tolerance.absolute + tolerance.relative * size + tolerance.scaled * scale


def _compute_typical(size: np.ndarray) -> float:
    present = size[size > 0]
    ordinary = present[present < _MAX_TYPICAL]
    if ordinary.size:
        return float(ordinary.mean())
    return min(float(present.min()), _MAX_TYPICAL) if present.size else 0.0


def _compute_local_scale(size: np.ndarray) -> np.ndarray | float:
    """A detector's scores lie beside box corners, whose size must not hide the scores' errors."""
    overall = _compute_typical(size)
    scale: np.ndarray | float = overall
    for axis in range(size.ndim):
        if size.shape[axis] > 1 and size.size // size.shape[axis] >= _MIN_SLICE_ELEMENTS:
            others = tuple(other for other in range(size.ndim) if other != axis)
            scale = np.minimum(scale, size.max(others, keepdims=True))
    return np.maximum(scale, 0.01 * overall)


def _describe_mismatch(expected: Value, actual: Value) -> str:
    if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        if (expected.dtype.kind in "OUS") != (actual.dtype.kind in "OUS"):
            return f"is {actual.dtype.name}, not {expected.dtype.name}"
        same = expected.shape == actual.shape
        return "" if same else f"has shape {list(actual.shape)}, not {list(expected.shape)}"
    if isinstance(expected, dict) and isinstance(actual, dict):
        return "" if list(expected) == list(actual) else "has different keys"
    if isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            return f"has {len(actual)} items, not {len(expected)}"
        return next(filter(None, map(_describe_mismatch, expected, actual)), "")
    return (
        ""
        if expected is None and actual is None
        else "is a different kind of value (tensor, sequence, map or none)"
    )


def flatten(value: Value) -> np.ndarray:
    """A sequence, map or optional as one vector. A tensor keeps its shape."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, dict):
        return np.array(list(value.values()))
    return np.concatenate([flatten(item).ravel() for item in value]) if value else np.zeros(0)


def _to_float64(array: np.ndarray) -> np.ndarray:
    return cast(array, np.dtype(np.float64))


def _to_finite(number: float) -> float:
    """JSON has no NaN or Inf."""
    return float(np.nan_to_num(float(number)))
