"""What the results say of one export, and which goals they miss."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.zoo.export import Export
from benchmarks.zoo.results import Result, Results

RIGHT_SHARE = 0.97
MOST_FOR_TAIL = 1.0  # milliseconds
LEAST_SPEEDUP = 5.0
_REJECTED = ("refused", "crashed")


@dataclass(frozen=True)
class Score:
    export: Export
    results: Results

    def get(self, job: str = "exact") -> Result:
        return self.results.get((self.export.name, job), {})

    @property
    def was_tried(self) -> bool:
        """Whether the export exists, and it is known if onnxruntime runs it."""
        return "onnxruntime" in self.get()

    @property
    def is_counted(self) -> bool:
        """Whether it has outputs to agree with: onnxruntime's, or those of its framework."""
        return self.was_tried and (not self.get()["onnxruntime"] or self.get()["has_references"])

    def get_build_status(self, job: str = "exact", key: str = "build") -> str:
        return self.get(job).get(key, {}).get("status", "")

    @property
    def original_builds(self) -> bool:
        return self.get_build_status(key="original") == "built"

    @property
    def original_is_rejected(self) -> bool:
        return self.get_build_status(key="original") in _REJECTED

    @property
    def rejections(self) -> list[Result]:
        """The errors of `check` that say that TensorRT will refuse the export."""
        return [each for each in self.get().get("prediction", ()) if each["effect"] == "refused"]

    @property
    def is_false_error(self) -> bool:
        return self.original_builds and bool(self.rejections)

    @property
    def is_missed(self) -> bool:
        return self.original_is_rejected and not self.rejections

    def is_right(self, variant: str = "exact") -> bool:
        return self.get(variant).get("engine", {}).get("verdict") == "pass"

    def list_nodes(self, variant: str = "exact") -> list[str]:
        """Those that `fix` or `verify` blamed."""
        result = self.get(variant)
        errors = [each["node"] for each in result.get("fix", {}).get("errors", ())]
        others = [
            node for key in ("build", "engine") for node in result.get(key, {}).get("nodes", ())
        ]
        warned = result.get("fix", {}).get("warned", [])
        return list(dict.fromkeys(filter(None, errors + others + warned)))

    def explain(self, variant: str = "exact") -> str:
        """Why it is not right, or not counted."""
        result = self.get(variant)
        if not result and (failure := self.get("export").get("error")):
            return f"the export failed: {failure}"
        if variant == "exact" and self.was_tried and not self.is_counted:
            return f"onnxruntime {result['onnxruntime']}"
        errors = result.get("fix", {}).get("errors", ())
        reasons = [f"{each['message']} [{each['rule']}]" for each in errors[:1]]
        reasons += [result.get("error"), result.get("summary")]
        return "; ".join(filter(None, reasons)) or "not run"

    def list_gaps(self) -> list[str]:
        """What the verdict "pass" did not cover."""
        engine = self.get().get("engine", {})
        skipped = [
            name for name, each in engine.get("outputs", {}).items() if each == "not-compared"
        ]
        return [*(f"at {bound}" for bound in engine.get("missed_bounds", ())), *map(repr, skipped)]

    def get_latency(self, kind: str) -> float | None:
        return self.get(f"time {kind}").get("milliseconds")

    @property
    def tail_latency(self) -> float | None:
        static, cut = self.get_latency("static"), self.get_latency("cut")
        return None if static is None or cut is None else static - cut

    def get_speedup(self, variant: str) -> float | None:
        ours, theirs = self.get_latency(variant), self.get_latency("onnxruntime")
        return theirs / ours if ours and theirs else None

    @property
    def is_fast(self) -> bool:
        """In either form that gives the right detections."""
        right = filter(self.is_right, ("exact", "static"))
        return any((self.get_speedup(each) or 0) >= LEAST_SPEEDUP for each in right)

    @property
    def has_cheap_tail(self) -> bool:
        tail = self.tail_latency
        return self.is_right("static") and tail is not None and tail <= MOST_FOR_TAIL


def judge_goals(scores: Sequence[Score]) -> Iterator[tuple[str, bool, list[str]]]:
    """Each goal, whether it is met, and the exports that count against it."""
    counted = [each for each in scores if each.is_counted]
    wrong = [each for each in counted if not each.is_right()]
    is_enough = bool(counted) and len(counted) - len(wrong) >= RIGHT_SHARE * len(counted)
    yield f"{RIGHT_SHARE:.0%} are a right engine after one `fix`", is_enough, _name(wrong)
    detectors = [each for each in scores if each.export.is_detector]
    one_stage = [each for each in detectors if "cut" in each.export.variants]
    against = {
        "Every export was made and tried": [each for each in scores if not each.was_tried],
        "Every detector is right": [each for each in detectors if not each.is_right()],
        "The rest name their node": [each for each in wrong if not each.list_nodes()],
        "No false error": [each for each in scores if each.is_false_error],
        f"A one-stage tail with `--static-outputs` takes at most {MOST_FOR_TAIL:g} ms": [
            each for each in one_stage if not each.has_cheap_tail
        ],
        f"Every detector is {LEAST_SPEEDUP:g} times as fast as onnxruntime, exact or static": [
            each for each in detectors if not each.is_fast
        ],
    }
    for goal, failing in against.items():
        yield goal, not failing, _name(failing)


def _name(scores: Sequence[Score]) -> list[str]:
    return [each.export.name for each in scores]
