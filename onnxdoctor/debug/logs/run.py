"""What a log says about the run itself: which TensorRT, which model, and how it ended."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from onnxdoctor.runtime.trt_errors.lines import Line, find_banner_version

Outcome = Literal["passed", "built", "failed", "cut-short", "unknown"]

_BANNER = re.compile(r"&&&& (RUNNING|PASSED|FAILED) ")
_DOTTED_VERSION = re.compile(
    r"(?i)\btensorrt(?:[-_ ]rtx)?(?:[-_]cu1\d)?[-=:|\s'\"]*(?:version[:\s]*|v)?"
    r"((?:1|[5-9]|1\d)\.\d{1,2}(?:\.\d+){0,2})\b"
)
_MODEL = re.compile(r"(?:^Model|^Input filename):\s+(\S.*)")
_ONNX_FLAG = re.compile(r"""--onnx=(?:"([^"]+)"|'([^']+)'|(\S+))""")
_SHAPES_FLAG = re.compile(r"--(min|opt|max|)[Ss]hapes=(\S+)")
_BUILD_BEGAN = re.compile(
    r"=== \w+ Options ===|Input filename:|\[MemUsageChange\] Init (CUDA|builder)|Building engine"
    r"|(Local|Global) timing cache in use|Parsing node: |Timing Runner|Start parsing"
)
_BUILD_ENDED = re.compile(
    r"Engine (generation completed|built in)|Finished engine building|Loaded engine size|PASSED"
    r"|(?i:throughput): |\[MemUsageStats\]|Total Activation Memory"
)
# Where a log states no version, its wording still narrows it down. The first match counts.
_RELEASE_MARKERS = [
    (r"tensorrt[-_]rtx|TensorRT-RTX", "rtx"),
    (r"RUNNING TensorRT\.trtexec #(?s:.*)=== Device Information", "7.2"),
    (r"RUNNING TensorRT\.trtexec #(?s:.*)Builder Cache", "7.1"),
    (r"RUNNING TensorRT\.trtexec #|libnvinfer\.so\.7", "7.0-7.2"),
    (r"If condition must be an? initializer", "7.1-7.2"),
    (r"onnxOp(Importers|Checkers)\.cpp|with name: .* and operator: ", "10.0-, rtx"),
    (r"has Int64 binding|(?m:^I[A-Z]\w+::\w+: Error Code)|/_src/optimizer/", "10.0-, rtx"),
    (r"libnvinfer\.so\.8|getPluginCreator could not find plugin: ", "8.0-8.6"),
    (r"builtin_op_importers\.cpp|onnx2trt_utils\.cpp|generated with INT64 weights", "7.0-8.6"),
]


@dataclass(frozen=True)
class RunInfo:
    version: str | None  # as stated: "8.6.1", or "RTX 1.4.0"
    likely_releases: str | None  # where no version is stated, in the form of `targets.releases`
    model: str | None
    profile: dict[str, str]  # trtexec's shape flags, by bound
    outcome: Outcome


def read_run_info(lines: Sequence[Line]) -> RunInfo:
    text = "\n".join(line.text for line in lines)
    version = _find_version(lines, text)
    marks = (spec for pattern, spec in _RELEASE_MARKERS if re.search(pattern, text))
    command = next((line.text for line in lines if _BANNER.search(line.text)), "")
    return RunInfo(
        version=version,
        likely_releases=None if version else next(marks, None),
        model=_find_model(lines, command),
        profile={bound or "opt": shapes for bound, shapes in _SHAPES_FLAG.findall(command)},
        outcome=_find_outcome(text),
    )


def _find_version(lines: Sequence[Line], text: str) -> str | None:
    # The banner tells what trtexec was compiled against, and a later line what it loaded.
    stated = re.search(r"(?m)^TensorRT(?:-RTX)? version: (\d+\.\d+[.\d]*)", text)
    version = stated[1] if stated else find_banner_version(text)
    if not version:
        # Errors and warnings speak of other versions: "on by default in TensorRT 10.0".
        quiet = (line.text for line in lines if line.level in (None, "info"))
        version = next((found[1] for found in map(_DOTTED_VERSION.search, quiet) if found), "")
    return f"RTX {version}" if version.startswith("1.") else version or None


def _find_model(lines: Sequence[Line], command: str) -> str | None:
    if found := next(filter(None, (_MODEL.match(line.text) for line in lines)), None):
        return found[1]
    found = _ONNX_FLAG.search(command)
    return found[found.lastindex or 0] if found else None


def _find_outcome(text: str) -> Outcome:
    banners = _BANNER.findall(text)
    if "FAILED" in banners or "Traceback (most recent call last)" in text:
        return "failed"
    if "PASSED" in banners or "PASSED | Runtime" in text:
        return "passed"
    if banners or (_BUILD_BEGAN.search(text) and not _BUILD_ENDED.search(text)):
        return "cut-short"
    return "built" if _BUILD_ENDED.search(text) else "unknown"
