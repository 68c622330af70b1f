"""Finds the failing node where TensorRT's error names none."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from onnxdoctor.io import ModelFile
from onnxdoctor.runtime.engines import Backend
from onnxdoctor.runtime.ort import find_readable_path
from onnxdoctor.runtime.process import limit_time
from onnxdoctor.runtime.tensorrt import Build
from onnxdoctor.runtime.trt_errors import BuildError
from onnxdoctor.text import join_words

_MAX_REDUCE_SECONDS = 15.0  # With the step in hand, which on a huge graph takes seconds, under 20.
_MAX_NODES_NAMED = 8


def add_failing_nodes(build: Build, file: ModelFile, backend: Backend) -> Build:
    """Reduces the model to find the node. A hang is left to `reduce`: each try would time out."""
    if not build.failed or build.stage == "profile" or any(node for _, node in build.errors):
        return build
    from onnxdoctor.debug.reduce.reducer import reduce_build

    reduced = None
    with make_scratch_folder() as folder, limit_time(_MAX_REDUCE_SECONDS):
        reduced = reduce_build(file, backend, build, folder, stop_if_stalled=True)
    if reduced is None or not 0 < len(reduced.nodes) <= _MAX_NODES_NAMED:
        return build
    nodes = join_words(
        (f"{operator} '{name}'" for name, operator in reduced.nodes), most=_MAX_NODES_NAMED
    )
    found = f"(TensorRT names no node; a model with only {nodes} fails in the same way.)"
    first = BuildError(f"{build.reason} {found}", reduced.culprit)
    return replace(build, errors=(first, *build.errors[1:]))


@contextlib.contextmanager
def make_scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="onnxdoctor-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def write_as_protobuf(file: ModelFile, folder: Path) -> Path:
    """A file that TensorRT can read: the model's own, or a copy in `folder`."""
    if path := find_readable_path(file):
        return path
    file.write(file.proto, folder / "model.onnx", readable_names=True)
    return folder / "model.onnx"
