"""Results as JSON. A key, once released, keeps its name and meaning."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from onnxdoctor.targets import Target, in_order

if TYPE_CHECKING:
    from onnxdoctor.commands.explain import Explained, Explanation
    from onnxdoctor.commands.results import Change, CheckResult, FixResult
    from onnxdoctor.core.findings import Finding
    from onnxdoctor.core.rule import Rule

SCHEMA = 1


def check_report(results: Sequence["CheckResult"], skipped: Mapping[str, str]) -> str:
    return document(
        models=[_model(result, target) for result in results for target in result.targets],
        skipped=[{"path": path, "reason": reason} for path, reason in skipped.items()],
    )


def fix_report(result: "FixResult") -> str:
    return document(
        path=result.path,
        output=result.output,
        changes=[_change(change) for change in result.changes],
        undone=[asdict(undone) for undone in result.undone],
        interface=result.interface,
        comparison=asdict(result.comparison),
        build=asdict(result.build),
        would_act_on=result.would_act_on,
        trtexec=result.trtexec,
        models=[_model(result.remaining, target) for target in result.remaining.targets],
    )


def explain_report(result: "Explanation", command: str | None) -> str:
    def entry(each: "Explained") -> dict[str, Any]:
        findings = [finding_entry(finding) for finding in each.findings]
        return {**vars(each), "findings": findings}

    lists = {key: list(map(entry, getattr(result, key))) for key in ("errors", "warnings")}
    return document(**{**vars(result), **lists, "known": result.known, "next": command})


def plain_report(result: Any) -> str:
    """For the results of `verify` and `reduce`, whose fields are their keys."""
    return document(**asdict(result))


def document(**content: Any) -> str:
    return json.dumps(_finite({"schema": SCHEMA, **content}), indent=2)


def _model(result: "CheckResult", target: Target) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "path": result.path,
        "target": target.name,
        "verdict": result.verdict_on(target.release),
        "findings": [finding_entry(finding) for finding in result.findings_on(target.release)],
        "fails_on": in_order(result.failing_releases),
    }
    if result.unreadable:
        entry["error"] = result.unreadable
    if result.build:
        entry["build"] = asdict(result.build)
    return entry


def _change(change: "Change") -> dict[str, Any]:
    return {key: getattr(change, key) for key in ("cause", "summary", "places", "loss", "notice")}


def finding_entry(finding: "Finding") -> dict[str, Any]:
    source = finding.excerpt.source if finding.excerpt else None
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "effect": finding.effect,
        "node": finding.node,
        "op": finding.sites[0].op,
        "path": finding.sites[0].path,
        "nodes": finding.nodes,
        "message": finding.message,
        "releases": finding.releases,
        "cure": finding.cure,
        "fixable": finding.fixable,
        "fix": finding.fix,
        "loss": finding.loss,
        "obstacle": finding.obstacle,
        "source": asdict(source) if source else None,
    }


def rule_entry(rule: "Rule") -> dict[str, Any]:
    return {
        "name": rule.name,
        "severity": rule.severity,
        "effect": rule.effect,
        "releases": in_order(rule.releases),
        "summary": rule.summary(),
        "explanation": rule.explanation(),
        "cure": rule.cure,
        "has_fix": rule.has_fix(),
    }


def _finite(value: Any) -> Any:
    """JSON has no infinity or NaN."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
