from collections.abc import Iterator

from onnxdoctor.rule_api import Builder, Context, Fix, Node, Problem, Rule, Severity, Stage, Tensor
from onnxdoctor.rules.control_flow._base import is_needed
from onnxdoctor.rules.control_flow._branch_shapes import (
    AxisKind,
    compare_results,
    describe_results,
    rate_choice,
)
from onnxdoctor.targets import RTX, cite
from onnxdoctor.transforms import helpers as h

_SHARED = frozenset({AxisKind.SHARED, AxisKind.MAYBE_SHARED})
_PARTS = 251  # TensorRT sees through it for a multiple of this, so it is a prime that models lack.


class IfSharedDimension(Rule):
    """The branches of an If return shapes that differ on one axis and share a dynamic one.

    The builder of TensorRT-RTX fails at an internal check that names no node. It builds if the
    branches agree on every axis, or on no axis that the profile gives a range. Optimum's merged
    decoders have such an If: both branches return a cache with the input's batch size, and only
    one adds the past to its length.

    Fix safety: exact. In one branch, `fix` reshapes the result to its own shape, with each shared
    dimension n written as n / 251 + 250 (n + 1) / 251, which in integers is n, though not to
    TensorRT. The inputs, the outputs and both branches stay.
    """

    name = "if-shared-dimension"
    releases = RTX
    operators = ("If",)
    stage = Stage.AFTER_REWRITES  # another fix may take the If away
    evidence = cite(measured="rtx")
    cure = (
        "Build an engine for each branch: make the condition constant with --value, as in "
        "--value use_cache_branch=true for a merged decoder. Or give the shared axis one size."
    )
    messages = (r"CHECK\(static_cast<size_t>\(i\) < op->input_size\(\)\)",)

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        # Inside another If, branches of different shapes fail earlier, whatever they share.
        if node.graph.owner or not (severity := rate_choice(node, context)):
            return
        found = {
            index: axes
            for index, axes in compare_results(node, context)
            if _is_computed(node.outputs[index], context)
        }
        sharing = [index for index, axes in found.items() if _SHARED.intersection(axes)]
        if not sharing:
            return
        certain = [
            index for index in sharing if {AxisKind.SHARED, AxisKind.DIFFERENT} <= {*found[index]}
        ]
        index = (certain or sharing)[0]
        axis = next(axis for axis, kind in enumerate(found[index]) if kind in _SHARED)
        message = (
            f"If branches return different shapes {describe_results(node, index)}, "
            f"which share the dynamic axis {axis}"
        )
        if not certain or severity is Severity.WARNING:
            severity = Severity.WARNING
            message += "; it builds only if the profile pins that axis, or makes the shapes equal"
        yield Problem(node, message, severity=severity, detail=found)

    def fix(self, problem: Problem, context: Context) -> Fix:
        node = problem.node
        branch = node.attrs["else_branch"]  # in a decoder, the one that runs only once

        def apply() -> None:
            results = list(branch.outputs)
            with Builder(branch, node.label) as b:
                for index, axes in problem.detail.items():
                    results[index] = _disguise_axes(b, results[index], axes)
            branch.outputs = results

        return Fix("hide from TensorRT that the branches of an If share a dimension", apply)


def _is_computed(tensor: Tensor, context: Context) -> bool:
    """It need not be where only its shape is read."""
    has_reader = tensor.is_output or any(n.kind not in ("Shape", "Size") for n in tensor.consumers)
    return has_reader and is_needed(tensor, context)


def _disguise_axes(b: Builder, x: Tensor, axes: list[AxisKind]) -> Tensor:
    """All that TensorRT may find equal: to hide only some would bring the fault about."""
    sizes = h.get_sizes(b, x)
    hidden = [
        axis
        for axis, kind in enumerate(axes)
        if kind not in (AxisKind.PINNED, AxisKind.DIFFERENT)
        and h.get_static_value(sizes[axis]) is None
    ]
    for axis in hidden:
        size = sizes[axis]  # Both terms grow with it, so TensorRT's bounds on it stay tight.
        sizes[axis] = size / _PARTS + (size + 1) * (_PARTS - 1) / _PARTS
    return h.reshape(b, x, *sizes) if hidden else x
