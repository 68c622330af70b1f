"""Joining a log's messages to the rules that account for them, and to their findings."""

import re
from collections.abc import Iterable, Sequence

import onnx.defs

from onnxdoctor.core.findings import Finding, Severity, Site
from onnxdoctor.core.rule import Rule
from onnxdoctor.debug.logs.causes import Cause
from onnxdoctor.debug.logs.diagnosis import Judged
from onnxdoctor.debug.logs.messages import Message, Place
from onnxdoctor.targets import Releases

# What the parser adds to a node's name for the further layers that it makes of that node.
_LAYER_SUFFIX = re.compile(r"(_\d+|_[A-Z][A-Za-z]+)?")
_SHORTEST_TELLING_NAME = 4


def as_causes(rules: Iterable[Rule]) -> list[Cause]:
    return [
        Cause(
            rule.name,
            "error",
            rule.messages,
            rule.summary(),
            rule.cure,
            "fix" if rule.has_fix() else "check",
        )
        for rule in rules
        if rule.messages
    ]


def likeliest(judged: Judged, rules: dict[str, Rule], releases: Releases) -> list[Cause]:
    """Of the causes that match, those that best suit the release and the operator."""
    operator = judged.message.place.operator
    standard = bool(operator) and onnx.defs.has(operator or "")

    def misfit(cause: Cause) -> tuple[bool, ...]:
        if (rule := rules.get(cause.name)) is None:
            return (False, False, False)
        kinds = {kind.rpartition(".")[2] for kind in rule.operators}
        # The parser says "plugin not found" of every operator that it lacks, ONNX's own included.
        other_sort = bool(operator) and cause.name == (
            "missing-plugin" if standard else "unsupported-operator"
        )
        other_operator = bool(operator and kinds) and operator not in kinds
        return (not rule.releases & releases, other_operator, other_sort)

    least = min(map(misfit, judged.causes), default=None)
    return [cause for cause in judged.causes if misfit(cause) == least]


def findings_behind(judged: Judged, findings: Sequence[Finding]) -> list[tuple[Finding, Site]]:
    """The findings that can have caused a message, with the site meant, the likeliest first."""
    rules = [cause.name for cause in judged.causes]
    scored = []
    for finding in findings:
        site = next((site for site in finding.sites if _is_meant(site, judged.message)), None)
        operator = judged.message.place.operator
        alike = next((site for site in finding.sites if site.op == operator), None)
        accounts = finding.rule in rules
        if accounts or (site and finding.severity is Severity.ERROR):
            rank = rules.index(finding.rule) if accounts else 0
            score = (not site, not accounts, not alike, finding.severity != Severity.ERROR, rank)
            scored.append((score, finding, site or alike or finding.sites[0]))
    return [(finding, site) for _, finding, site in sorted(scored, key=lambda each: each[0])]


def with_name(place: Place, graph: onnx.GraphProto) -> Place:
    """Release 7 gives only a node's index and operator."""
    if place.name or place.index is None or not 0 <= place.index < len(graph.node):
        return place
    node = graph.node[place.index]
    if place.operator not in (None, node.op_type):
        return place
    output = next(iter(node.output), None)
    return place.filled_from(Place(str(node.name) or None, node.op_type, output=output))


def _is_meant(site: Site, message: Message) -> bool:
    place = message.place
    unnamed = site.name.startswith(f"{site.op.rpartition('.')[2]} -> ")
    output = site.name.partition(" -> ")[2] if unnamed else None
    if output and output == place.output:
        return True
    layer = f"node_of_{output}" if unnamed else site.name
    if place.name and layer and place.name.startswith(layer):
        # The parser states a node's name; the builder only that of a layer.
        rest = place.name.removeprefix(layer)
        if not rest or (not message.function and _LAYER_SUFFIX.fullmatch(rest)):
            return True
    telling = len(layer) >= _SHORTEST_TELLING_NAME and not layer.isalpha()
    whole = rf"(?<![\w/]){re.escape(layer)}(?![\w/])"
    return telling and layer in message.text and bool(re.search(whole, message.text))
