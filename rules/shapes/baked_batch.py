from collections.abc import Iterator
from typing import Any

from onnxdoctor.ir import dims
from onnxdoctor.ir.dims import Size
from onnxdoctor.ir.shape_inference import facts_at
from onnxdoctor.ir.shape_inference.specialize import SizedFacts
from onnxdoctor.ir.traversal import downstream
from onnxdoctor.rule_api import Context, Effect, Node, Problem, Rule, Severity
from onnxdoctor.rules.operators._base import reaches_builder
from onnxdoctor.rules.operators.invalid_node import IMPOSSIBLE
from onnxdoctor.rules.shapes._base import dynamic_inputs
from onnxdoctor.rules.shapes.invalid_profile import profile_is_valid


class BakedBatch(Rule):
    """The batch is dynamic at the input, but a Reshape further on has one size for it.

    Tracing exporters do this where the source code turns a size into a Python number, and so does
    editing the input of a static model. The engine then takes that one batch size, whatever its
    profile says, and the build fails if opt is another.
    """

    name = "baked-batch"
    severity = Severity.WARNING
    effect = Effect.OTHER
    cure = "Run `onnxdoctor fix --dynamic-batch`, or write -1 for the batch in the source model."
    messages = (r"reshape (would change|changes) volume",)

    def check(self, context: Context) -> list[Problem]:
        return context.shared(baked_reshapes)


def baked_reshapes(context: Context) -> list[Problem]:
    batches = {t.shape[0] for t in dynamic_inputs(context) if t.shape and len(t.shape) > 1}
    if not batches or not context.shared(profile_is_valid):
        return []
    return [
        problem
        for node in context.nodes("Reshape")
        if node.graph.owner is None and len(node.inputs) == 2 and node.outputs
        if (shape := node.inputs[0].shape) and isinstance(shape[0], Size) and shape[0] in batches
        for problem in _problems(node, context)
    ]


def _problems(node: Node, context: Context) -> Iterator[Problem]:
    target = node.inputs[1].fact.elements
    if not target or not isinstance(baked := target[0], int) or baked < 1:
        return
    if not reaches_builder(node, context) or not _breaks(node, baked, context):
        return
    message = f"it reshapes {node.inputs[0]} to {dims.show(target)}, for a batch of {baked} only"  # type: ignore[arg-type]
    if not context.profile:
        yield Problem(node, message)
        return
    for bound in ("opt", "max", "min"):
        facts = context.at(bound)
        size = (facts[node.inputs[0]].shape or (baked,))[0]
        if isinstance(size, int) and size != baked and _fails(node, facts):
            yield Problem(
                node,
                f"{message}, but the profile's {bound} is {size}",
                severity=Severity.ERROR,
                effect=Effect.REFUSED if bound == "opt" else None,
            )
            return


def _breaks(node: Node, baked: int, context: Context) -> bool:
    """Whether the model holds at the baked size, and not at twice that."""
    source, result = node.inputs[0].shape or (), node.outputs[0].shape or ()
    if dims.volume(source[1:]) == dims.volume(result[1:]):
        return True
    # A -1 takes the batch in, which is a mistake only if a later node then fails.
    if -1 not in (node.inputs[1].fact.elements or ()) or baked != 1:
        return False
    one, two = context.shared(_at_batches_1_and_2)
    return _fails(node, two) and not one.faults


def _fails(node: Node, facts: SizedFacts) -> bool:
    failing = {each for each in facts.certain if IMPOSSIBLE.search(facts.faults[each])}
    return bool(failing) and not failing.isdisjoint([node, *downstream(node)])


def _at_batches_1_and_2(context: Context) -> list[SizedFacts]:
    usual: dict[str, Any] = {t.name: t.shape for t in dynamic_inputs(context)}
    batched = {name for name, shape in usual.items() if isinstance(shape[0], Size)}
    usual |= context.profile.at("opt")
    return [
        facts_at(context.model, usual | {name: (batch, *usual[name][1:]) for name in batched})
        for batch in (1, 2)
    ]
