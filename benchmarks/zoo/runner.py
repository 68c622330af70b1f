"""One export from `check` to a compared engine. Each finding is recorded as soon as it is made."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnxdoctor
from benchmarks.zoo.export import Export
from benchmarks.zoo.feeds import find_onnxruntime_failure, load_feeds
from benchmarks.zoo.results import Result, add_result
from benchmarks.zoo.usage import Usage, locate_feed, locate_reference, read_usage, save_arrays
from onnxdoctor.commands.check_results import CheckResult
from onnxdoctor.commands.fix_results import FixResult
from onnxdoctor.core.profile import Profile
from onnxdoctor.debug.verify.results import Verification
from onnxdoctor.runtime.engines import Bindings
from onnxdoctor.runtime.tensorrt import Build

_LONGEST = 400


def locate_engine(folder: Path, name: str, variant: str) -> Path:
    return folder / "fixed" / f"{name}.{variant}.engine"


def run_variant(export: Export, variant: str, folder: Path, target: str) -> None:
    run = VariantRun(export, variant, folder, target)
    if variant == "exact":
        run.run_exact()
    elif variant == "static":
        run.run_with_flags(static_outputs=run.usage.detections)
    else:
        run.run_with_flags(outputs=run.usage.cut)


def build_with_profile(model: Path, usage: Usage, target: str) -> Result:
    bounds = ({name: tuple(s) for name, s in shapes.items()} for shapes in usage.profile.values())
    return _describe_build(Bindings(target).build(model, Profile(*bounds), (), None))


class VariantRun:
    def __init__(self, export: Export, variant: str, folder: Path, target: str) -> None:
        self._export, self._variant, self._folder, self._target = export, variant, folder, target
        self._original, self._result = export.locate(folder), {}
        self._engine = locate_engine(folder, export.name, variant)
        self._fixed = self._engine.with_suffix(".onnx")
        self.usage = read_usage(self._original)
        self._keywords: dict[str, Any] = {"target": target, **self.usage.to_keywords()}
        self._engine.parent.mkdir(exist_ok=True)
        self._engine.unlink(missing_ok=True)

    def run_exact(self) -> None:
        failure = find_onnxruntime_failure(self._original, self.usage)
        self._record(onnxruntime=failure, has_references=bool(self.usage.references))
        checked = onnxdoctor.check(self._original, **self._keywords)
        self._record(prediction=_list_errors(checked))
        # Where `fix` changes nothing, it only builds the original, and `verify` will do that too.
        if not any(finding.fixable for finding in checked.findings):
            fixed = self._fix(verify=False)
            if not (fixed.changes or fixed.undone):
                self._record(fix=_describe_fix(fixed))
                verified = self._verify(reference=())
                self._record(original=_describe_build(verified.build))
                return
        self._record(original=build_with_profile(self._original, self.usage, self._target))
        self.run_with_flags()

    def run_with_flags(self, **flags: Any) -> None:
        # The cut network is only a yardstick for time, and shares no output with the original.
        is_cut = "outputs" in flags
        fixed = self._fix(verify=not is_cut, **flags)
        self._record(fix=_describe_fix(fixed))
        if unmet := [each for each in fixed.undone if each.cause.startswith("--")]:
            self._record(summary=f"{unmet[0].cause} was not met: {unmet[0].reason}"[:_LONGEST])
        elif fixed.build.status == "built" or is_cut:
            self._verify(reference=() if is_cut else self._original)
        else:
            build = _describe_build(fixed.build)
            self._record(build=build, summary=f"{build['status']}: {build['reason']}")

    def _fix(self, **flags: Any) -> FixResult:
        feeds = [locate_feed(self._original)] if self._export.is_detector else []
        flags["ignore"] = ["build-failed", "wrong-engine"]  # the rules alone, with no search
        return onnxdoctor.fix(self._original, self._fixed, inputs=feeds, **flags, **self._keywords)

    def _verify(self, reference: Any) -> Verification:
        """On feeds that `verify` generates at each bound, unless the export needs its own."""
        feeds = [locate_feed(self._original, bound) for bound in self.usage.references]
        if feeds:
            reference = [locate_reference(self._original, bound) for bound in self.usage.references]
        elif self._export.is_detector:
            for bound, feed in load_feeds(self._original, self.usage).items():
                feeds.append(self._fixed.with_suffix(f".{bound}.npz"))
                save_arrays(feeds[-1], feed)
        verified = onnxdoctor.verify(
            self._fixed,
            reference=reference,
            inputs=feeds,
            save_engine=self._engine,
            **self._keywords,
        )
        self._record(
            build=_describe_build(verified.build),
            engine=_describe_verification(verified, self.usage),
            summary=f"{verified.verdict}: {verified.summary}"[:_LONGEST],
        )
        return verified

    def _record(self, **fields: Any) -> None:
        self._result |= fields
        add_result(self._folder, self._export.name, self._variant, self._result)


def _list_errors(checked: CheckResult) -> list[Result]:
    return [
        {
            "rule": finding.rule,
            "effect": str(finding.effect),
            "node": finding.node,
            "message": finding.message[:_LONGEST],
        }
        for finding in checked.findings
        if finding.severity == "error"
    ]


def _describe_build(build: Build | None) -> Result:
    build = build or Build("not-run")
    return {
        "status": build.status,
        "reason": build.reason[:_LONGEST],
        "nodes": _list_once(error.node for error in build.errors),
        "runtime": build.runtime,
    }


def _describe_fix(fixed: FixResult) -> Result:
    return {
        "changes": _list_once(change.cause for change in fixed.changes),
        "losses": _list_once(change.loss for change in fixed.changes),
        "undone": [f"{each.cause}: {each.reason}"[:_LONGEST] for each in fixed.undone],
        "comparison": f"{fixed.comparison.status} {fixed.comparison.reason}".strip()[:_LONGEST],
        "errors": _list_errors(fixed.remaining),
        "warned": _list_once(
            each.node for each in fixed.remaining.findings if each.effect == "wrong"
        ),
    }


def _describe_verification(verified: Verification, usage: Usage) -> Result:
    def was_run(shapes: dict[str, list[int]]) -> bool:
        return any(
            all(list(feed.get(name, sizes)) == sizes for name, sizes in shapes.items())
            for feed in verified.feeds
        )

    divergence = verified.divergence
    return {
        "verdict": verified.verdict,
        "device": verified.device,
        "outputs": {output.name: output.status for output in verified.outputs},
        "missed_bounds": [bound for bound, shapes in usage.profile.items() if not was_run(shapes)],
        "nodes": _list_once((divergence.node, *divergence.suspects)) if divergence else [],
    }


def _list_once(names: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(name for name in names if name))
