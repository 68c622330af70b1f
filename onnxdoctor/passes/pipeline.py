"""The changes that `fix` makes on any target, because a flag asks for them."""

from dataclasses import dataclass
from functools import partial

from onnxdoctor.commands.job import Job
from onnxdoctor.core.context import Context
from onnxdoctor.core.rule import Fix
from onnxdoctor.linter.fixer import Request
from onnxdoctor.passes.fp16 import halving
from onnxdoctor.runtime.compare.equivalence import Baseline
from onnxdoctor.transforms import constant_folding
from onnxdoctor.transforms.control_flow import branch_inlining
from onnxdoctor.transforms.dynamic_batch import batch_fix
from onnxdoctor.transforms.int32 import narrowing
from onnxdoctor.transforms.opset import lowering


@dataclass(frozen=True)
class FixFlags:
    dynamic_batch: bool = False
    fold: bool = False
    fp16: bool = False
    int32: bool = False
    opset: int | None = None
    unsafe: bool = False

    @property
    def arguments(self) -> list[str]:
        words = []
        for name, value in vars(self).items():
            if value:
                words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
        return words


def first_requests(flags: FixFlags, job: Job) -> list[Request]:
    """Those that come before the rules' fixes."""
    requests = []
    if job.shapes or job.values:
        requests.append(Request("--value" if job.values else "--shape", _drop_dead_branches))
    if flags.fold:
        requests.append(Request("--fold", _fold))
    if flags.dynamic_batch:  # before any rewrite bakes the batch in again
        requests.append(Request("--dynamic-batch", lambda context: batch_fix(context.model)))
    return requests


def last_requests(flags: FixFlags, baseline: Baseline) -> list[Request]:
    """Those that come after the rules' fixes, which then run again."""
    requests: list[Request] = []
    if flags.opset is not None:
        requests.append(Request("--opset", partial(_lower, flags.opset)))
    if flags.fp16:
        requests.append(Request("--fp16", partial(halving, baseline)))
    if flags.int32:
        requests.append(Request("--int32", lambda context: narrowing(context.model).fix()))
    return requests


def _drop_dead_branches(context: Context) -> Fix | None:
    """A branch that the new inputs rule out may not even be valid for them."""
    if not any(map(branch_inlining.taken_branch, context.nodes("If"))):
        return None
    summary = "inline the If branches that are now always taken"
    return Fix(summary, lambda: branch_inlining.inline_all_decided(context.model))


def _fold(context: Context) -> Fix | None:
    if not constant_folding.can_fold(context.model):
        return None
    summary = "fold constants, shape arithmetic and decided If branches"
    return Fix(summary, lambda: constant_folding.fold_model(context.model))


def _lower(opset: int, context: Context) -> Fix | None:
    return lowering(context.model, opset) if context.model.opset > opset else None
