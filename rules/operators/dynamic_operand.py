from collections.abc import Iterator
from typing import NamedTuple

from onnxdoctor.rule_api import (
    CannotFix,
    Context,
    Fix,
    Node,
    Problem,
    Rule,
    Severity,
    select_rewrite,
)
from onnxdoctor.rules.operators._base import has_dynamic_inputs
from onnxdoctor.targets import (
    NONE,
    Evidence,
    Releases,
    evidence_for,
    releases_with,
    releases_without,
)


class StaticOperand(NamedTuple):
    releases: Releases
    evidence: tuple[Evidence, ...]
    axes: slice = slice(None)  # those that must be static
    what: str = "shape"


POOLING = StaticOperand(
    releases_without("pool-dynamic-spatial-dimensions"),
    evidence_for("pool-dynamic-spatial-dimensions"),
    slice(2, None),
    "height and width",
)
NEEDS_STATIC = {
    "InstanceNormalization": StaticOperand(
        releases_without("instance-norm-dynamic-shape"), evidence_for("instance-norm-dynamic-shape")
    ),
    "GatherElements": StaticOperand(
        releases_with("gather-elements-needs-static-shape"),
        evidence_for("gather-elements-needs-static-shape"),
    ),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool", "AveragePool", "MaxPool"), POOLING),
    "Conv": StaticOperand(
        releases_without("conv-dynamic-channels"),
        evidence_for("conv-dynamic-channels"),
        slice(1, 2),
        "number of channels",
    ),
}


class DynamicOperand(Rule):
    """An operator gets a dynamic shape, which an old release does not support for it.

    The parser rejects a dynamic shape for InstanceNormalization up to 7.1 and for GatherElements in
    8.0. Release 7.0 needs a static height and width for global pooling, and for pooling with
    `ceil_mode`. That 7.x needs a Conv's channels static is known only from bug reports, so that is
    a warning.

    Fix safety: `fix` writes GatherElements as a Gather, which is exact. The others have no fix.
    """

    name = "dynamic-operand"
    releases = NONE.union(*(need.releases for need in NEEDS_STATIC.values()))
    evidence = tuple(dict.fromkeys(each for n in NEEDS_STATIC.values() for each in n.evidence))
    operators = tuple(NEEDS_STATIC)
    cure = "Make the model's inputs static, at export or with `fix --shape`, or upgrade TensorRT."
    messages = (
        r"InstanceNormalization does not support dynamic inputs",
        r"on an input with dynamic spatial dimensions|for an input with dynamic spatial dimensions",
        r"!isDynamic\(daDims\)",
        r"number of channels in input tensor to a convolution layer must not be dynamic",
    )

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        is_exempt = node.op in ("AveragePool", "MaxPool") and not node.attrs.get("ceil_mode")
        if is_exempt or not has_dynamic_inputs(context):
            return
        affected, evidence, axes, what = NEEDS_STATIC[node.op]
        for x in node.inputs[: 2 if node.op == "GatherElements" else 1]:
            sizes = [size for size in (x.shape or ())[axes] if not isinstance(size, int)]
            if sizes:
                from_inputs = {size for t in context.model.inputs for size in t.shape or ()}
                certain = node.op != "Conv" and not from_inputs.isdisjoint(sizes)
                verb = "may need" if node.op == "Conv" else "needs"
                message = f"{node.op} {verb} a static {what}, but gets {x}"
                severity = None if certain else Severity.WARNING
                yield Problem(
                    node, message, releases=affected, severity=severity, evidence=evidence
                )
                return

    def fix(self, problem: Problem, context: Context) -> Fix:
        if problem.node.op != "GatherElements":
            raise CannotFix
        return select_rewrite(problem.node, context.targets)
