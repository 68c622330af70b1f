"""Reads the outputs and the times that trtexec writes, and what it prints about an engine."""

import contextlib
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxdoctor.ir import types
from onnxdoctor.runtime.arrays import Feed, unpack
from onnxdoctor.runtime.timing import LayerTime, Timing, add_metadata, summarize_runs
from onnxdoctor.runtime.workers.trt_builder import Range
from onnxdoctor.targets import releases_with

_EXPORTED = re.compile(
    rb'\{ "name" : "(?P<name>.*)"\s*, "dimensions" : "(?P<dims>[^"]*)"\s*, "values" : \[ '
    rb"(?:Final shape is (?P<final>.*) reported by the output allocator\.\n)?"
    rb"(?P<values>(?s:.*?)) \]\n *\}"
)
_DUMPED = re.compile(
    r"Writing file for output binding (?P<name>.*) \(with datatype (?P<type>\w+) and "
    r"dimensions (?P<dims>[-\d.]*)\) to (?P<file>[\w.,-]+)"
)
_PROFILE = re.compile(r"Model input (.*) \(profile 0\): min=(\S+), opt=(\S+), max=(\S+)")
_LAYER_TIME = re.compile(
    r'\{ "name" : "(?P<name>(?s:.*?))", "timeMs" : \S+, "averageMs" : (?P<mean>[^,]+)'
    r'(?:, "medianMs" : (?P<median>[^,]+))?'
)
_TYPES = {"fp32": types.FLOAT, "fp16": types.FLOAT16, "bf16": types.BFLOAT16, "fp8": types.FP8}
_TYPES |= {"fp4": types.FP4, "e8m0": TensorProto.FLOAT8E8M0}
_TYPES |= {name: types.BY_NAME[name.upper()] for name in "bool int4 int8 int32 int64 uint8".split()}
_PRINTS_AS_NUMBER = {types.INT8: "trtexec-prints-int8", types.UINT8: "trtexec-prints-uint8"}
_EXACT = types.INTEGERS | types.SMALL_INTEGERS | {types.BOOL}
_DEPENDS_ON_DATA = "its shape depends on data, and this trtexec writes no values for that"


class Exported(NamedTuple):
    outputs: Feed
    unread: dict[str, str]  # Why each of the other outputs could not be read.


def parse_outputs(data: bytes, release: str, output_types: Mapping[str, int]) -> Exported:
    """What --exportOutput wrote. Not valid JSON: names are unescaped, and NaN is `nan`."""
    if data.startswith(b"[\r\n"):
        data = data.replace(b"\r\n", b"\n")
    exported = Exported({}, {})
    raw = [kind for kind, row in _PRINTS_AS_NUMBER.items() if release not in releases_with(row)]
    for match in _EXPORTED.finditer(data):
        name = match["name"].decode(errors="replace")
        dims = _parse_dims((match["final"] or match["dims"]).decode(errors="replace"))
        if min(dims, default=0) < 0:
            exported.unread[name] = _DEPENDS_ON_DATA
            continue
        try:
            values = _parse_values(match["values"], math.prod(dims), output_types.get(name), raw)
            exported.outputs[name] = values.reshape(dims)
        except (ValueError, OverflowError):
            exported.unread[name] = "trtexec wrote it in a form that is not known"
    return exported


def _parse_values(text: bytes, count: int, kind: int | None, raw: list[int]) -> np.ndarray:
    """`kind` is the output's type, if known. Types in `raw` come as bytes, between the commas."""
    characters = text[::3]
    fits = len(characters) == count and text == b", ".join(map(bytes, zip(characters)))
    if raw and fits and (kind in raw or (kind is None and not characters.isdigit())):
        return np.frombuffer(characters, types.to_numpy(kind or raw[0]))
    words = [word.partition(b"(")[0] for word in text.split(b",") if word.strip()]
    if kind in _EXACT:  # As floats they would get a tolerance, and lose digits.
        return np.array(list(map(int, words)), np.int64)
    return np.array(list(map(float, words)), np.float64)


def parse_output_types(log: str) -> dict[str, int]:
    """From the log of --dumpRawBindingsToFile."""
    return {m["name"]: _TYPES[m["type"]] for m in _DUMPED.finditer(log) if m["type"] in _TYPES}


def read_raw_outputs(log: str, folder: Path) -> Exported:
    """What --dumpRawBindingsToFile wrote. It gives "a/b" and "a_b" the same file."""
    exported, matches = Exported({}, {}), list(_DUMPED.finditer(log))
    writers = Counter(match["file"] for match in matches)
    for name, kind, sizes, file in (match.groups() for match in matches):
        dims = _parse_dims(sizes)
        if min(dims, default=0) < 0:
            exported.unread[name] = _DEPENDS_ON_DATA
        elif writers[file] > 1:
            exported.unread[name] = "trtexec writes it to the same file as another output"
        else:
            try:
                exported.outputs[name] = unpack((folder / file).read_bytes(), _TYPES[kind], dims)
            except (OSError, KeyError, ValueError):
                exported.unread[name] = "trtexec wrote it in a form that is not known"
    return exported


def parse_profile(log: str) -> dict[str, Range]:
    """The first profile, from the log of --dumpOptimizationProfile.

    That shows a shape tensor's dimensions and not its values, so what may be one is left out.
    """
    ranges = {}
    for name, *bounds in _PROFILE.findall(log):
        low, best, high = map(_parse_dims, bounds)
        if (low != high or len(low) > 1) and min(low, default=0) >= 0:
            ranges[name] = low, best, high
    return ranges


def parse_times(data: bytes, warm_up_ms: float) -> Timing:
    """What --exportTimes wrote. Up to 8.4 it includes the warm-up; 7.0 has no enqueue time."""
    try:
        runs = [run for run in json.loads(data) if run["startComputeMs"] >= warm_up_ms]
        return summarize_runs(
            [run["computeMs"] for run in runs],
            [run.get("endEnqMs", 0) - run.get("startEnqMs", 0) for run in runs],
            runs[-1]["endComputeMs"] - runs[0]["startComputeMs"],
        )
    except (ValueError, LookupError, TypeError, ZeroDivisionError):
        return Timing("not-run", "trtexec wrote its times in a form that is not known")


def read_layer_times(profile: Path, information: Path) -> tuple[LayerTime, ...]:
    """What --exportProfile and --exportLayerInfo wrote. The first leaves names unescaped."""

    def read(path: Path) -> str:
        return path.read_text("utf-8", "replace") if path.exists() else ""

    times: defaultdict[str, float] = defaultdict(float)
    for match in _LAYER_TIME.finditer(read(profile)):
        with contextlib.suppress(ValueError):
            times[match["name"]] += float(match["median"] or match["mean"])  # The first from 8.4.
    return add_metadata([LayerTime(*each) for each in times.items()], read(information))


def _parse_dims(text: str) -> tuple[int, ...]:
    return tuple(int(size) for size in re.findall(r"-?\d+", text))
