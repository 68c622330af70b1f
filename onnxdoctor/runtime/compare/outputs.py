"""Whether an output matches its golden value. `fix`, `verify` and `reduce` all ask here."""

from collections.abc import Mapping
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from onnxdoctor.runtime.arrays import Feed, Value, are_floats_of_one_shape, is_float
from onnxdoctor.runtime.compare.golden import GoldenOutputs
from onnxdoctor.runtime.compare.noise import NoiseTest
from onnxdoctor.runtime.compare.padding import StaticOutputs
from onnxdoctor.runtime.compare.tolerance import Difference, Tolerance, measure_error
from onnxdoctor.runtime.feeds.search import RunResult

# However sensitive the model is, an output with a larger relative error is of no use.
MAX_USEFUL_ERROR = 0.3
_MAX_LOSSY_SHARE = 0.1  # Of the output's RMS value or, for integers, of its elements.
_MAX_LOSSY_ABSOLUTE = 1e-3


class OutputMatch(NamedTuple):
    status: Literal["same", "ties", "rounding", "different"]
    difference: Difference


def compare_outputs(
    golden: GoldenOutputs,
    expected: RunResult,
    actual: Feed,
    tolerance: Tolerance,
    *,
    allow_ties: bool,
    lossy: bool = False,
    static: StaticOutputs = StaticOutputs(),  # noqa: B008
) -> dict[str, OutputMatch]:
    """Compares the outputs that both sides have.

    `allow_ties` is for engines, which may order equal scores as they like. Between two models in
    onnxruntime, which orders them one way, another order comes from the change under test.
    With `lossy`, only a gross error is "different". `static` describes `actual`.
    """
    real, view = static.strip(actual), partial(static.view, actual)
    wanted = view(expected.outputs)
    noise = NoiseTest(golden.file, golden.model, expected.feed, wanted, tolerance, view)
    values = {
        name: _copy_nans(wanted[name], value) if expected.plan else value
        for name, value in real.items()
        if name in wanted and name not in static.counts
    }
    matches = _compare_elements(noise, values, allow_ties, lossy)
    if matches:
        matches |= _compare_added(static, wanted, real, matches)
    faults = static.find_faults(actual)
    return matches | {name: OutputMatch("different", Difference(faults[name])) for name in faults}


def _compare_added(
    static: StaticOutputs, expected: Feed, actual: Feed, matches: Mapping[str, OutputMatch]
) -> dict[str, OutputMatch]:
    """A count is as right as the number of rows that it leaves."""
    right = OutputMatch("same", Difference(count=1))
    added = {name: right for name in static.added if name in actual and name not in matches}
    wanted, found = static.measure_lengths(expected), static.measure_lengths(actual)
    for name, padding in static.padding.items():
        if name in matches and padding.count in added and wanted.get(name) != found.get(name):
            how = Difference(f"is {found.get(name)}, not {wanted.get(name)}")
            added[padding.count] = matches[name]._replace(difference=how)
    return added


def _compare_elements(
    noise: NoiseTest, actual: Feed, allow_ties: bool, lossy: bool
) -> dict[str, OutputMatch]:
    matches, failing = {}, {}
    for name, value in actual.items():
        target = noise.expected[name]
        found = measure_error(target, value, noise.tolerance)
        passes = found.close or (lossy and _is_small_loss(found, target))
        matches[name] = OutputMatch("same" if passes else "different", found)
        if not passes and not (lossy and found.relative_rms > MAX_USEFUL_ERROR):
            failing[name] = value
    if allow_ties:
        for name in noise.find_ties(failing):
            matches[name] = matches[name]._replace(status="ties")
            del failing[name]
    for name in noise.find_rounding(failing):
        matches[name] = matches[name]._replace(status="rounding")
    return matches


def _copy_nans(expected: Value, actual: Value) -> Value:
    """On a generated feed, a NaN says that the feed is invalid there, not what is correct."""
    if are_floats_of_one_shape(expected, actual) and (undefined := np.isnan(expected)).any():
        actual = actual.copy()
        actual[undefined] = np.nan
    return actual


def _is_small_loss(found: Difference, expected: Value) -> bool:
    if found.mismatch or found.wrong_nonfinite:
        return False
    if isinstance(expected, np.ndarray) and not is_float(expected.dtype):
        quantized = expected.dtype.itemsize == 1 and found.relative_rms <= _MAX_LOSSY_SHARE
        return quantized or found.wrong <= _MAX_LOSSY_SHARE * found.count
    return found.relative_rms <= _MAX_LOSSY_SHARE or found.largest <= _MAX_LOSSY_ABSOLUTE
