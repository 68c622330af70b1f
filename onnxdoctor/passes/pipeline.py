"""The passes of `fix`, in order. A new one is a line here."""

from collections.abc import Iterator, Sequence

from onnxdoctor.core.rule import Rule
from onnxdoctor.linter.fixer import Fixer
from onnxdoctor.passes.base import Pass, Plan
from onnxdoctor.passes.fp16 import ConvertToFp16
from onnxdoctor.passes.inputs import InputSettings
from onnxdoctor.passes.static import (
    FoldConstants,
    LowerOpset,
    MakeBatchDynamic,
    MakeOutputsStatic,
    NarrowInt64,
)
from onnxdoctor.runtime.compare.comparator import Comparator

# The batch is made dynamic before any rewrite can hard-code it again.
BEFORE_RULES: tuple[type[Pass], ...] = (FoldConstants, MakeBatchDynamic, MakeOutputsStatic)
# The rules' fixes run again after each of these that changes the model.
AFTER_RULES: tuple[type[Pass], ...] = (LowerOpset, ConvertToFp16, NarrowInt64)

PASSES = {each.keyword(): each for each in BEFORE_RULES + AFTER_RULES}


class FixFlags:
    """`--unsafe`, and the argument of each pass that is asked for, by its keyword."""

    def __init__(self, *, unsafe: bool = False, **arguments: object) -> None:
        self.unsafe = unsafe
        self.passes = {
            PASSES[keyword]: argument
            for keyword, argument in sorted(arguments.items())
            if argument is not None and argument is not False
        }

    def format(self) -> Iterator[str]:
        for each, argument in self.passes.items():
            yield from [each.flag] if argument is True else [each.flag, str(argument)]
        yield from ["--unsafe"] * self.unsafe


def run_pipeline(
    fixer: Fixer,
    inputs: InputSettings,
    rules: Sequence[Rule],
    flags: FixFlags,
    original: Comparator,
) -> None:
    def list_plans(passes: Sequence[type[Pass]]) -> list[tuple[str, Plan]]:
        asked = (each for each in passes if each in flags.passes)
        return [(each.flag, each(flags.passes[each], original).plan) for each in asked]

    for flag, plan in (*inputs.list_fix_plans(), *list_plans(BEFORE_RULES)):
        fixer.apply_flag(flag, plan)
    fixer.apply_rules(rules, flags.unsafe)
    for flag, plan in list_plans(AFTER_RULES):
        if fixer.apply_flag(flag, plan):
            fixer.apply_rules(rules, flags.unsafe)
