"""Each tool's answer on one model, held against what TensorRT did."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from benchmarks.builds import Case, Verdict
from benchmarks.predict.error_nodes import find_error_nodes
from onnxdoctor.commands.check import check_model
from onnxdoctor.config.options import Options, parse_options
from onnxdoctor.core.profile import BOUNDS
from onnxdoctor.linter.registry import load_rules

Outcome = Literal["caught", "misplaced", "warned", "missed", "passed", "false alarm"]


@dataclass(frozen=True)
class Claim:
    """A tool's statement that TensorRT will refuse the model."""

    rule: str
    places: tuple[str, ...]
    message: str
    certain: bool


Tool = Callable[[Case, Verdict, str], list[Claim]]


def get_options(case: Case, verdict: Verdict, target: str) -> Options:
    """`check` gets the profile that the build had, with the values of any shape input in it."""
    values = {name: case.values[name] for name in verdict.shape_inputs if name in case.values}
    smallest, usual, largest = (
        [
            f"'{name}':{'x'.join(map(str, sizes))}"
            for name, sizes in (case.profile.at(bound) | values).items()
            if sizes
        ]
        for bound in BOUNDS
    )
    return parse_options(target=[target], min_shapes=smallest, opt_shapes=usual, max_shapes=largest)


def onnxdoctor(case: Case, verdict: Verdict, target: str) -> list[Claim]:
    result = check_model(case.model, get_options(case, verdict, target))
    if result.unreadable:
        return [Claim("unreadable", (), result.unreadable, True)]
    return [
        Claim(finding.rule, finding.nodes, finding.message, finding.severity == "error")
        for finding in result.findings
        if finding.effect == "refused" or finding.rule == "internal-error"
    ]


def trtcheck(case: Case, verdict: Verdict, target: str) -> list[Claim]:
    """At its defaults: it has no target for TensorRT-RTX, and takes no profile."""
    from trtcheck import Analyzer, Severity

    return [
        Claim(issue.rule_id, (issue.node_name,), issue.message, issue.severity is Severity.CRITICAL)
        for issue in Analyzer().analyze_model(case.model).issues
        if issue.severity is Severity.CRITICAL or issue.verify_required
    ]


def outcome(case: Case, verdict: Verdict, claims: list[Claim]) -> Outcome:
    errors = [claim for claim in claims if claim.certain]
    if verdict.built:
        return "false alarm" if errors else "passed"
    if not errors:
        return "warned" if claims else "missed"
    return "caught" if list_well_placed(case, verdict, errors) else "misplaced"


def list_well_placed(case: Case, verdict: Verdict, claims: list[Claim]) -> list[Claim]:
    """The errors on a node at fault. Where TensorRT names none, any that has a place."""
    at_fault = find_error_nodes(case.model, verdict.error)
    return [
        claim
        for claim in claims
        if claim.certain and claim.rule != "internal-error"
        # A node inlined from a local function is called "call/node".
        for places in [{*claim.places, *(place.rpartition("/")[2] for place in claim.places)}]
        if (places & at_fault if at_fault else any(places))
    ]


def has_same_reason(case: Case, verdict: Verdict, claims: list[Claim]) -> bool:
    """Whether a rule with a well-placed error lists the very message that TensorRT gave."""
    rules = {claim.rule for claim in list_well_placed(case, verdict, claims)}
    patterns = (each for rule in load_rules() if rule.name in rules for each in rule.messages)
    return any(re.search(pattern, verdict.error) for pattern in patterns)
