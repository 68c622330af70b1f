"""Fix the models. Needs no GPU."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks import corpus
from benchmarks.builds import Case
from benchmarks.cure.comparison import run
from benchmarks.gpu.folder import Record, read_results, write_records
from benchmarks.isolated import Failed, Isolated
from onnxdoctor.commands.check import check_model
from onnxdoctor.commands.fix import Validation, fix_model
from onnxdoctor.config.options import parse_options
from onnxdoctor.core.profile import Profile
from onnxdoctor.runtime.arrays import Feed, is_native
from onnxdoctor.runtime.compare.comparator import Comparator

_LINES = Path(__file__).with_name("known_wrong.txt").read_text(encoding="utf-8").splitlines()
KNOWN_WRONG = frozenset(_LINES[1:])

Job = tuple[str, Path, Feed, Feed]  # a model's name, file, feed and expected outputs


def prepare(folder: Path, data: Path, target: str, graphs: Iterable[Case]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    done, records = read_results(folder), []
    with tempfile.TemporaryDirectory() as scratch:
        fixed, options = Path(scratch, "fixed.onnx"), parse_options(target=[target])
        jobs = {"fixed": _conformance(data), "generated": _generated(Path(scratch), graphs)}
        for group, models in jobs.items():
            for name, path, feed, expected in models:
                is_flagged = bool(check_model(path, options).findings)
                if group == "fixed" and not is_flagged and name not in KNOWN_WRONG:
                    continue
                result = fix_model(
                    path, fixed, options, validation=Validation(compare=False, build=False)
                )
                is_wanted = result.succeeded and (result.changes or group == "generated")
                if not is_wanted and name not in KNOWN_WRONG:
                    continue
                content = fixed.read_bytes()
                digest = hashlib.sha256(content + name.encode()).hexdigest()[:16]
                if digest not in done:
                    (folder / f"{digest}.onnx").write_bytes(content)
                    arrays: dict[str, Any] = {f"in:{key}": each for key, each in feed.items()}
                    arrays |= {f"out:{key}": each for key, each in expected.items()}
                    np.savez(folder / f"{digest}.npz", **arrays)
                left = sorted({f.rule for f in result.remaining.findings if f.effect == "wrong"})
                kind = "known wrong" if name in KNOWN_WRONG else group
                records.append(Record(name, kind, digest, is_flagged, left))
    write_records(folder, records)


def _conformance(data: Path) -> Iterator[Job]:
    for entry in corpus.conformance(data):
        feed, expected = entry.feed(), entry.expected()
        if feed is not None and expected is not None:
            yield entry.name, entry.path, feed, expected


def _generated(scratch: Path, graphs: Iterable[Case]) -> Iterator[Job]:
    """Random one-node graphs. What onnxruntime computes is taken to be right."""
    path = scratch / "generated.onnx"
    with Isolated(60) as worker:
        for case in graphs:
            onnx.save(case.model, path)
            try:
                feed, expected = worker.call(_example, path, case.profile, case.values)
            except Failed:
                continue
            arrays = [*feed.values(), *expected.values()]
            if all(isinstance(each, np.ndarray) and is_native(each.dtype) for each in arrays):
                yield case.name, path, feed, expected


def _example(path: Path, profile: Profile, values: dict[str, Any]) -> tuple[Feed, Feed]:
    with Comparator(path, profile=Profile(opt={**profile.at("opt"), **values})) as comparator:
        feed = comparator.feeds[0]
    return feed, run(path, feed)
