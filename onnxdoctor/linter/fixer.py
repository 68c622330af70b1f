"""Applying fixes until nothing changes.

A treatment is deterministic, so rolling back is running it again from the original, with some kinds
of step banned or only its first few steps allowed.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from onnxdoctor.core.context import Context
from onnxdoctor.core.rule import Fix, Rule
from onnxdoctor.errors import CannotFix, OnnxDoctorError
from onnxdoctor.ir import edit
from onnxdoctor.ir.graph import Model, Node, Tensor
from onnxdoctor.linter.checker import Diagnostic, run_rules
from onnxdoctor.linter.snapshots import Pictures

MOST_ROUNDS = 100  # that leave no fewer problems; only fixes that undo each other get here

Kind = tuple[str, str]  # a step's cause and summary


@dataclass(frozen=True)
class Request:
    """A change that the user asked for by a flag."""

    flag: str
    plan: Callable[[Context], Fix | None]  # None where there is nothing to do; may raise CannotFix


@dataclass(frozen=True)
class Step:
    cause: str  # a rule's name, or a flag
    summary: str
    place: str
    loss: str
    notice: str
    others: tuple[str, ...] = ()  # more places

    @property
    def kind(self) -> Kind:
        return self.cause, self.summary


@dataclass(frozen=True)
class Prescription:
    """Everything that decides a treatment."""

    start: Callable[[], Context]  # a fresh view of the original
    rules: Sequence[Rule]
    first: Sequence[Request] = ()  # before the rules' fixes
    last: Sequence[Request] = ()  # after them; each is followed by the rules' fixes again
    unsafe: bool = False


class StepFailed(Exception):
    """A fix raised halfway, and left the model in no usable state."""

    def __init__(self, step: Step, reason: str) -> None:
        super().__init__(reason)
        self.step = step


class _Enough(Exception):
    pass


@dataclass
class Treatment:
    prescription: Prescription
    banned: Collection[Kind] = ()
    most_steps: int | None = None
    steps: list[Step] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # requests not met, with the reasons
    pictures: Pictures = field(default_factory=Pictures)

    def run(self) -> "Treatment":
        # After a rollback, a fix that has both a lossy and an exact way takes the exact one.
        prefers_lossy = self.prescription.unsafe and not self.banned
        self.context = replace(self.prescription.start(), unsafe=prefers_lossy)
        try:
            for request in self.prescription.first:
                self._meet(request)
            self._cure()
            for request in self.prescription.last:
                if self._meet(request):
                    self._cure()
        except _Enough:
            self._tidy()
        return self

    @property
    def model(self) -> Model:
        return self.context.model

    def _meet(self, request: Request) -> bool:
        try:
            fix = request.plan(self.context)
        except CannotFix as obstacle:
            self.refused[request.flag] = str(obstacle)
            return False
        if fix is None or not self._apply(request.flag, "", fix):
            return False
        self._tidy()
        return True

    def _cure(self) -> None:
        targets = self.context.targets
        rules = [rule for rule in self.prescription.rules if rule.releases & targets]
        before, rounds_left = math.inf, MOST_ROUNDS
        while rounds_left:
            found = [each for each in run_rules(self.context, rules) if each.releases & targets]
            # Some fixes take a round for each node, so a round that gains ground is free.
            rounds_left -= len(found) >= before
            before = len(found)
            stages = sorted({each.rule.stage for each in found})
            rounds = (
                self._round([each for each in found if each.rule.stage == stage], lossy)
                for lossy in ((False, True) if self.prescription.unsafe else (False,))
                for stage in stages
            )
            if not any(rounds):
                return
            self._tidy()
        raise StepFailed(self.steps[-1], "a bug: it keeps bringing its problem back")

    def _round(self, found: list[Diagnostic], lossy: bool) -> bool:
        touched: set[object] = set()
        for each in found:
            at = each.problem.at
            if (at is not None and at in touched) or (isinstance(at, Node) and at.removed):
                continue
            try:
                fix = each.plan(self.context)
            except Exception:  # CannotFix, or a bug: the final check reports either
                continue
            place = "" if at is None else at.label if isinstance(at, Node) else at.name
            if (lossy or not fix.loss) and self._apply(each.rule.name, place, fix, at):
                touched.add(at)
                if fix.whole_graph:
                    break
        return bool(touched)

    def _apply(self, cause: str, place: str, fix: Fix, at: Node | Tensor | None = None) -> bool:
        step = Step(cause, fix.summary, place, fix.loss, fix.notice, fix.places)
        if step.kind in self.banned:
            return False
        if len(self.steps) == self.most_steps:
            raise _Enough
        try:
            with self.pictures.taking(step.kind, at):
                fix.apply()
        except CannotFix as error:
            raise StepFailed(step, str(error)) from error
        except OnnxDoctorError:
            raise
        except Exception as error:
            raise StepFailed(step, f"a bug: {type(error).__name__}: {error}") from error
        self.steps.append(step)
        return True

    def _tidy(self) -> None:
        edit.tidy(self.model)
        self.pictures.develop()
        self.context = replace(self.context, _memo={})
