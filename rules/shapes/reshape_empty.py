from collections.abc import Iterator

from onnxdoctor.ir import dims, edit
from onnxdoctor.ir.shape_inference.specialize import SizedFacts
from onnxdoctor.rule_api import (
    Builder,
    CannotFix,
    Context,
    Effect,
    Fix,
    Node,
    Problem,
    Rule,
    Severity,
    Tensor,
    require,
)
from onnxdoctor.rules.operators._base import reaches_builder
from onnxdoctor.transforms import helpers
from onnxdoctor.transforms.constant_folding import fold_nodes


class ReshapeEmpty(Rule):
    """A Reshape has a -1 beside a size that is 0, so any number would fit.

    This is typical of a cache that starts empty. `fix` writes out the size that the -1 has
    whenever the tensor is not empty.
    """

    name = "reshape-empty"
    operators = ("Reshape",)
    cure = "Write that size out in the source model, or start the profile at 1."
    messages = (
        r"reshape wildcard -1 has infinite number of solutions",
        r"reshape of empty tensor to non-empty tensor",
    )

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        if len(node.inputs) < 2 or not node.outputs:
            return
        for bound in ("opt", "min"):
            facts = context.at(bound)
            if not has_empty_wildcard(node, facts):
                continue
            is_static = node.inputs[0].static_shape is not None
            if not is_static and not reaches_builder(node, context):
                return
            source, target = facts[node.inputs[0]].shape, facts[node.inputs[1]].elements
            message = f"the -1 has no one value when {dims.show(source)} becomes {target}"
            message += "" if is_static else f", at the profile's {bound}"
            if bound == "opt" and (node.graph.owner is None or node in facts.certain):
                yield Problem(node, message)
            else:
                yield Problem(node, message, severity=Severity.WARNING, effect=Effect.OTHER)
            return

    def fix(self, problem: Problem, context: Context) -> Fix:
        node = problem.node
        with Builder(node.graph, node.label) as trial:
            _explicit_target(trial, node)
            trial.discard()

        def apply() -> None:
            with Builder(node.graph, node.label) as b:
                edit.set_input(node, 1, _explicit_target(b, node))
            fold_nodes(b.nodes)

        return Fix("write out the size that a Reshape's -1 stands for", apply)


def has_empty_wildcard(node: Node, facts: SizedFacts) -> bool:
    if node.kind != "Reshape" or len(node.inputs) < 2:
        return False
    source, target = facts[node.inputs[0]].shape, facts[node.inputs[1]].elements
    if not source or 0 not in source or not target or target.count(-1) != 1:
        return False
    copies = not node.attrs.get("allowzero")
    return any(
        size == 0 and (not copies or source[axis : axis + 1] == (0,))
        for axis, size in enumerate(target)
    )


def _explicit_target(b: Builder, node: Node) -> Tensor:
    """Sizes that the source and the target share cancel, and those left give the -1."""
    x, target = node.inputs[0], node.inputs[1].fact.elements
    if x.shape is None or target is None or None in target:
        raise CannotFix("its target shape can't be followed back to the inputs' sizes")
    left, divisor = dict(enumerate(x.shape)), 1
    for axis, size in enumerate(target):
        if size == 0 and not node.attrs.get("allowzero"):
            left.pop(axis, None)
        elif isinstance(size, int) and size:
            divisor *= abs(size)
        else:
            twin = next((each for each in left if left[each] == size), None)
            require(twin is not None, f"its size {size} is none of the input's")
            del left[twin or 0]
    rest = dims.volume(left.values())
    require(not isinstance(rest, int) or rest % divisor == 0, "the volumes would never be equal")
    wild = target.index(-1)
    inferred = helpers.product(b, (b.size(x, axis) for axis in left)) / divisor
    before = helpers.take(b, node.inputs[1], 0, 0, wild)
    return b.sizes(before, inferred, helpers.take(b, node.inputs[1], 0, wild + 1))
