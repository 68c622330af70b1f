from collections.abc import Iterator
from itertools import groupby

from onnxdoctor.core.context import Context
from onnxdoctor.core.findings import Effect, Severity
from onnxdoctor.core.rule import Fix, Problem, Rule
from onnxdoctor.rules.releases._base import LOWERING_STAGE, lowering_for_targets
from onnxdoctor.targets import MAINLINE, describe, in_order, max_opset
from onnxdoctor.text import listed


class UndocumentedOpset(Rule):
    """The model's opset is above the newest that the release documents.

    No parser enforces this limit, so such a model often works. The harm comes from single
    operators, which `newer-operator-form` and `unsupported-operator` name. `fix` lowers the opset.
    """

    name = "undocumented-opset"
    releases = MAINLINE
    severity = Severity.WARNING
    effect = Effect.OTHER
    stage = LOWERING_STAGE
    cure = "Export at an opset that the release documents."

    def check(self, context: Context) -> Iterator[Problem]:
        opset = context.model.opset
        older = [release for release in in_order(MAINLINE) if max_opset(release) < opset]
        limits = [f"{limit} in {describe(group)}" for limit, group in groupby(older, max_opset)]
        if older:
            message = f"the model has opset {opset}; the documented limit is {listed(limits, 9)}"
            yield Problem(None, message, releases=frozenset(older))

    def fix(self, problem: Problem, context: Context) -> Fix:
        return lowering_for_targets(context)
