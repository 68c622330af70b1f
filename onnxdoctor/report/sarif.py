"""Findings as SARIF 2.1.0, for code scanning services."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from onnxdoctor.linter.registry import find_rule
from onnxdoctor.report import wording
from onnxdoctor.report.escaping import printable
from onnxdoctor.report.paths import repository_path

if TYPE_CHECKING:
    from onnxdoctor.commands.results import CheckResult
    from onnxdoctor.core.findings import Finding

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_MOST_NODES = 100


def check_report(results: Sequence["CheckResult"], skipped: Mapping[str, str]) -> str:
    names = sorted({finding.rule for result in results for finding in result.findings})
    unreadable = {result.path: result.unreadable for result in results if result.unreadable}
    notifications = [
        {"level": level, "message": _message([reason]), "locations": [_location(path)]}
        for level, reasons in (("error", unreadable), ("note", skipped))
        for path, reason in reasons.items()
    ]
    driver = {"name": "onnxdoctor", "rules": [_rule(name) for name in names]}
    if installed := next(iter(metadata.distributions(name="onnxdoctor")), None):
        driver["version"] = installed.version
    run = {
        "tool": {"driver": driver},
        "invocations": [
            {"executionSuccessful": not unreadable, "toolExecutionNotifications": notifications}
        ],
        "results": [
            _result(finding, result, names.index(finding.rule))
            for result in results
            for finding in result.findings
        ],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)


def _rule(name: str) -> dict[str, Any]:
    rule = find_rule(name)
    return {
        "id": name,
        "shortDescription": {"text": rule.summary()},
        "fullDescription": {"text": " ".join(rule.explanation().split())},
        "help": {"text": f"{rule.explanation()}\n\n{rule.cure}"},
        "defaultConfiguration": {"level": rule.severity},
    }


def _result(finding: "Finding", result: "CheckResult", rule_index: int) -> dict[str, Any]:
    names = ("/".join((*site.path, site.name)) for site in finding.sites[:_MOST_NODES] if site.name)
    nodes = [{"fullyQualifiedName": name} for name in dict.fromkeys(map(printable, names))]
    location = _location(result.path)
    identity = ascii((location, finding.rule, finding.sites[0], finding.releases[0]))
    fingerprint = hashlib.sha256(identity.encode()).hexdigest()[:32]
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": _message([*wording.plain_lines(finding), wording.targets(result.targets)]),
        "locations": [location | {"logicalLocations": nodes}],
        # All of a model's findings are on "line 1", by which GitHub would take them for one.
        "partialFingerprints": {"primaryLocationLineHash": fingerprint},
        "properties": {"effect": finding.effect, "fixable": finding.fixable},
    }


def _location(path: str) -> dict[str, Any]:
    file = repository_path(path)
    uri = file.as_uri() if file.is_absolute() else quote(os.fsencode(file.as_posix()))
    # A model has no lines, but GitHub shows no result that lacks one.
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": 1}}}


def _message(lines: list[str]) -> dict[str, str]:
    # In SARIF's plain text, "[text](target)" is a link and "{0}" a placeholder.
    text = "\n".join(map(printable, lines)).replace("](", "] (")
    return {"text": text.replace("{", "{{").replace("}", "}}")}
