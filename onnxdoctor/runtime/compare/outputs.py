"""Whether an output matches its golden value. `fix`, `verify` and `reduce` all ask here."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from onnxdoctor.runtime.arrays import Feed, Value, are_floats_of_one_shape
from onnxdoctor.runtime.compare.detections.groups import RowGroup, find_row_groups
from onnxdoctor.runtime.compare.detections.verdict import compare_detections
from onnxdoctor.runtime.compare.golden import GoldenOutputs
from onnxdoctor.runtime.compare.matches import MAX_USEFUL_ERROR, OutputMatch, is_small_loss
from onnxdoctor.runtime.compare.noise import NoiseTest
from onnxdoctor.runtime.compare.padding import StaticOutputs
from onnxdoctor.runtime.compare.tolerance import Difference, Tolerance, measure_error
from onnxdoctor.runtime.feeds.search import RunResult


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
    Detections are sets, and may come in another order of near-equal scores either way.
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
    found = {name: measure_error(wanted[name], values[name], tolerance) for name in values}
    groups = _find_differing_groups(noise, found, static)
    as_sets = compare_detections(groups, values, noise, lossy=lossy)
    others = {name: found[name] for name in found if name not in as_sets}
    matches = _compare_elements(noise, values, others, allow_ties, lossy) | as_sets
    matches = {name: matches[name] for name in values}
    if matches:
        matches |= _compare_added(static, wanted, real, matches)
    faults = static.find_faults(actual)
    return matches | {name: OutputMatch("different", Difference(faults[name])) for name in faults}


def _find_differing_groups(
    noise: NoiseTest, found: Mapping[str, Difference], static: StaticOutputs
) -> list[RowGroup]:
    if not (differing := {name for name in found if not found[name].close}):
        return []
    outputs = {name: noise.expected[name] for name in found if name not in static.bounds}
    groups = find_row_groups(noise.model, noise.feed, outputs, bool(static.added))
    return [group for group in groups if differing & {*group.names, *group.counts}]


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
    noise: NoiseTest,
    actual: Feed,
    differences: Mapping[str, Difference],
    allow_ties: bool,
    lossy: bool,
) -> dict[str, OutputMatch]:
    matches, failing = {}, {}
    for name, found in differences.items():
        target, value = noise.expected[name], actual[name]
        passes = found.close or (lossy and is_small_loss(found, target))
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
