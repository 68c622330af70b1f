"""Running a model in this process, and telling two results apart."""

from typing import Any

import numpy as np
import onnx
import onnxruntime

from onnxdoctor.runtime.arrays import Feed, cast

# Of the largest value of the output, since the terms of a sum may cancel.
TOLERANCES = {np.dtype(np.float16): 1e-2, np.dtype(np.float32): 2e-4, np.dtype(np.float64): 2e-4}


class Runner:
    """Gives None where onnxruntime rejects the model or the feed, and keeps the reason."""

    def __init__(self, model: onnx.ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.enable_mem_reuse = options.enable_cpu_mem_arena = False
        self.error, self._session = "", None
        try:
            self._session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        except Exception as error:  # onnxruntime's have no base class of their own
            self.error = str(error)
        weights = {tensor.name for tensor in model.graph.initializer}
        self._types = {
            value.name: onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type or 1)
            for value in model.graph.input
            if value.name not in weights
        }

    def __call__(self, feed: Feed) -> list[np.ndarray] | None:
        """A fix may have changed an input's type, or dropped an input."""
        if self._session is None:
            return None
        try:
            return self._session.run(None, {n: cast(feed[n], t) for n, t in self._types.items()})
        except Exception as error:
            self.error = str(error)
            return None


def describe_difference(wanted: list[Any], got: list[Any], tolerance: float = 0) -> str:
    """Empty if there is none. Integers must be equal; a NaN in `wanted` asks for nothing."""
    for expected, actual in zip(map(np.asarray, wanted), map(np.asarray, got), strict=True):
        if expected.shape != actual.shape:
            return f"shape {actual.shape} for {expected.shape}"
        if expected.dtype in TOLERANCES:
            relative = max(tolerance, TOLERANCES[expected.dtype])
            exact, actual = _widen(expected), _widen(actual)
            bound = relative * np.abs(exact[np.isfinite(exact)]).max(initial=1)
            with np.errstate(invalid="ignore"):
                same = (abs(actual - exact) <= bound) | (actual == exact) | np.isnan(exact)
        else:
            same = expected == cast(actual, expected.dtype)  # UINT64 is held in INT64, bit for bit
        if not np.all(same):
            at = np.unravel_index(np.argmin(same), same.shape)
            return f"{actual[at]} for {expected[at]}, and {np.sum(~same)} of {same.size} differ"
    return ""


def _widen(x: np.ndarray) -> np.ndarray:
    """Where ONNX has -inf, as for a masked score, onnxruntime often has the lowest FLOAT."""
    wide = x.astype(float)
    return np.where(wide <= np.finfo(np.float32).min, -np.inf, wide)
