"""Find feeds that a model runs with, by trying them in onnxruntime."""

import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from onnx import ModelProto

from onnxdoctor.core.profile import BOUNDS
from onnxdoctor.ir.op_traits import COMPARISONS
from onnxdoctor.ir.proto import nested
from onnxdoctor.runtime.arrays import Feed, is_float
from onnxdoctor.runtime.feeds.inputs import describe
from onnxdoctor.runtime.feeds.plans import LIKE_BATCH, FeedMaker, Plan
from onnxdoctor.runtime.ort import RunFailed, RunLost

_USUAL_SIZES = (64, 224, 640)
_SECOND = 16000
_OTHER_SIZES = (16, 4096, _SECOND, 8, 4, 3, 2, 1)
_FEWEST_FEEDS = 3
_MOST_FEEDS = 10
_MOST_ELEMENTS = 3_000_000  # In a feed whose sizes we chose.
_MOST_GIVEN_ELEMENTS = 100_000_000  # At a bound of the profile other than its minimum.
_MOST_FAILURES = 400
_MOST_CRASHES = 3
_PATIENCE_SECONDS = 60.0  # For all runs that fail.
_NUMBER = re.compile(r"(?<![\w./])\d{1,6}(?![\w/])")


@dataclass(frozen=True)
class Case:
    """A feed, and what the model makes of it."""

    feed: Feed
    outputs: Feed
    branches: frozenset[int] = frozenset()  # The If branches that it took.
    plan: Plan | None = None


class Search:
    def __init__(
        self, maker: FeedMaker, model: ModelProto, run: Callable[[Feed], Case], branches: set[int]
    ) -> None:
        self._maker, self._model, self._run = maker, model, run
        self._untaken = set(branches)
        self._outcomes: dict[object, Case | str] = {}
        self._failures, self._crashes, self._seconds_lost = 0, 0, 0.0
        self._shaped = any(filler.decides_shape for filler in maker.fillers.values())
        self._most_elements = max(_MOST_ELEMENTS, 3 * maker.volume(Plan(size=1, bound="min")))
        self.cases: list[Case] = []
        self.first_error = ""

    def run(self) -> list[Case]:
        first = self._repaired(Plan())
        if first is None or first.plan is None:
            return []
        self._keep(first)
        plan, sound = first.plan, self._is_sound(first)
        if self._maker.constraints.profile:
            for seed, bound in enumerate(BOUNDS, 1):
                bounded = replace(plan, bound=bound, seed=seed)
                if self._signature(replace(bounded, seed=0)) != self._signature(plan):
                    self._keep(self._first_of([bounded], sound=False))
        if self._maker.free_axes:
            self._keep(self._first_of(self._larger(plan), sound))
            self._keep(self._first_of(self._uneven(plan), sound))
        self._try_settings(plan, sound)
        for seed in range(1, 9):
            if len(self.cases) < _FEWEST_FEEDS and self._maker.fillers:
                self._keep(self._first_of([replace(plan, seed=seed)], sound))
        self._try_branches(plan)
        return self.cases

    def reseeded(self, case: Case, count: int) -> list[Feed]:
        """Feeds like this one, with other values."""
        plan = case.plan or Plan()
        return [self._maker.feed(replace(plan, seed=plan.seed + 3 * n)) for n in range(count)]

    def _keep(self, case: Case | None) -> None:
        if case and len(self.cases) < _MOST_FEEDS and all(case is not c for c in self.cases):
            self.cases.append(case)
            self._untaken -= case.branches

    def _larger(self, plan: Plan) -> Iterator[Plan]:
        others = [size for size in (*_USUAL_SIZES, *_OTHER_SIZES[:4]) if size != plan.size]
        if self._takes_audio(plan):
            others.insert(0, _SECOND)  # 224 samples are not even one frame.
        for batch in (2, 1):
            for size in (*others, plan.size):
                for step in (32 if size >= 64 else 1, 0):
                    resized = replace(plan, batch=batch, size=size, step=step, seed=1)
                    if self._maker.axes(resized) != self._maker.axes(plan):
                        yield resized

    def _takes_audio(self, plan: Plan) -> bool:
        """One number a step, into a Conv or an STFT. As many tokens would take minutes."""
        draws = self._maker.draws(replace(plan, size=_SECOND)).values()
        long = [draw for draw in draws if draw.count >= _SECOND]
        framed = any(node.op_type in ("Conv", "STFT") for node in nested(self._model.graph.node))
        return framed and all(is_float(d.dtype) and d.count == _SECOND for d in long)

    def _uneven(self, plan: Plan) -> Iterator[Plan]:
        """Odd sizes show what rounds the wrong way."""
        for batch, size, step in ((3, 13, -2), (3, 13, 0), (1, 13, 0), (1, plan.size + 3, 0)):
            yield replace(plan, batch=batch, size=size, step=step, seed=2)

    def _try_settings(self, plan: Plan, sound: bool) -> None:
        draws, chosen = self._maker.draws(plan), dict(plan.chosen)
        for name, filler in self._maker.fillers.items():
            for choice in range(filler.settings(draws[name])):
                if choice != chosen.get(name, 0) and not self._is_fixed(name):
                    # New data too: a branch that reads what another run left behind must show.
                    other = replace(plan.choose(name, choice), seed=plan.seed + 3 * len(self.cases))
                    case = self._first_of([other], sound)
                    if case is None and self._untaken:  # Another branch may need other sizes.
                        case = self._repaired(other, held=name, attempts=40)
                    self._keep(case)

    def _try_branches(self, plan: Plan) -> None:
        if not self._untaken:
            return
        limits = self._compared_sizes()
        sizes = dict.fromkeys([1, *(n + more for n in limits for more in (0, 1)), 640])
        plans = [replace(plan, size=plan.size + 64, step=step) for step in (-32, 32)]
        plans += [replace(plan, batch=batch) for batch in (1, 2, 3)]
        plans += [plan.pin(axis, size) for size in sizes for axis in self._maker.free_axes]
        plans += [replace(plan, seed=seed) for seed in range(3, 6)]
        for other in plans[:24]:
            if self._untaken and (case := self._first_of([other], sound=False)):
                self._keep(case if case.branches & self._untaken else None)

    def _compared_sizes(self) -> list[int]:
        comparisons = (n for n in nested(self._model.graph.node) if n.op_type in COMPARISONS)
        constants = (self._maker.wiring.constant(name) for n in comparisons for name in n.input)
        scalars = [c.item() for c in constants if c is not None and c.size == 1]
        return sorted({n for n in scalars if type(n) is int and 0 < n <= 4096})

    def _first_of(self, plans: Iterable[Plan], sound: bool) -> Case | None:
        cases = (case for case in map(self._attempt, plans) if isinstance(case, Case))
        return next((case for case in cases if not sound or self._is_sound(case)), None)

    def _repaired(self, start: Plan, held: str = "", attempts: int = _MOST_FAILURES) -> Case | None:
        """Change one thing at a time, and go on from each change that brings a new error."""
        trails: deque[Iterator[Plan]] = deque([iter([start])])
        errors: set[str] = set()
        fallback = None
        while trails and attempts:
            if (plan := next(trails[0], None)) is None:
                trails.popleft()
                continue
            trails.rotate(-1)
            attempts -= 1
            outcome = self._attempt(plan)
            if isinstance(outcome, Case):
                if self._is_sound(outcome):
                    return outcome
                if fallback is None:  # It runs, but other values may make more sense.
                    fallback, attempts = outcome, min(attempts, 30)
                    trails = deque([self._other_values(plan, held)])
            elif fallback is None and (kind := _NUMBER.sub("", outcome)) not in errors:
                errors.add(kind)
                trails.appendleft(self._neighbours(plan, outcome, held))
        return fallback

    def _neighbours(self, plan: Plan, error: str, held: str) -> Iterator[Plan]:
        maker = self._maker
        free = [axis for axis in maker.free_axes if axis not in dict(plan.pinned)]
        others = [axis for axis in free if axis not in maker.batch_axes]
        yield from (replace(plan, size=size) for size in _USUAL_SIZES)
        yield from (replace(plan, bound=bound) for bound in BOUNDS)
        if len(others) > 1:
            yield from (plan.pin(axis, LIKE_BATCH) for axis in reversed(others))
        yield from self._other_values(plan, held)
        # An error about sizes tends to give the one that was expected.
        numbers = dict.fromkeys(map(int, _NUMBER.findall(error)))
        numbers |= dict.fromkeys(self._sizes_of_weights())
        expected = [n for n in numbers if n not in (0, 1, plan.size)][:8]
        batches = [axis for axis in free if axis not in others]
        yield from (plan.pin(axis, size) for size in expected for axis in others)
        yield from (plan.pin(axis, size) for size in (plan.size, *expected) for axis in batches)
        yield from (replace(plan, size=size) for size in _OTHER_SIZES)
        yield from (replace(plan, batch=size, size=size) for size in (4, 64))
        yield from (replace(plan, rank=rank, size=8) for rank in (4, 3, 1, 0))

    def _sizes_of_weights(self) -> Iterator[int]:
        """Those of the weights that an input meets first, one of which it likely has to match."""
        wiring = self._maker.wiring
        uses = (use for spec in self._maker.inputs for use in wiring.uses(spec.name))
        for name in (name for use in uses for name in use.node.input):
            yield from wiring.weight_dims(name) or ()

    def _other_values(self, plan: Plan, held: str) -> Iterator[Plan]:
        if self._too_large(plan):
            return
        draws = self._maker.draws(plan)
        counts = {
            name: len(filler.choices(draws[name]))
            for name, filler in self._maker.fillers.items()
            if name != held and not self._is_fixed(name)
        }
        names = sorted(counts, key=lambda name: is_float(draws[name].dtype))
        for choice in range(1, max(counts.values(), default=0)):
            yield from (plan.choose(name, choice) for name in names if choice < counts[name])
        yield replace(plan, seed=1)

    def _is_fixed(self, name: str) -> bool:
        return self._maker.fixed_value(self._maker.fillers[name].spec, "opt") is not None

    def _signature(self, plan: Plan) -> object:
        maker = self._maker
        fixed = [repr(maker.fixed_value(spec, plan.bound)) for spec in maker.inputs]
        return tuple(maker.shapes(plan).values()), tuple(fixed), plan.chosen, plan.seed

    def _attempt(self, plan: Plan) -> Case | str:
        """The case, or onnxruntime's error."""
        signature = self._signature(plan)
        if signature not in self._outcomes:
            self._outcomes[signature] = self._first_attempt(plan)
        return self._outcomes[signature]

    def _too_large(self, plan: Plan) -> bool:
        least = replace(plan, size=1, step=0, batch=1)
        given = min(self._maker.volume(least), _MOST_GIVEN_ELEMENTS)
        floor = max(given, self._maker.volume(replace(least, bound="min")))
        return self._maker.volume(plan) > max(self._most_elements, floor)

    def _first_attempt(self, plan: Plan) -> Case | str:
        if self._too_large(plan):
            return "the feed is too large"
        if (
            self._failures >= _MOST_FAILURES
            or self._crashes >= _MOST_CRASHES
            or self._seconds_lost >= _PATIENCE_SECONDS
        ):
            return self.first_error
        start = time.monotonic()
        try:
            return replace(self._run(self._maker.feed(plan)), plan=plan)
        except RunFailed as error:
            self._failures += 1
            self._crashes += isinstance(error, RunLost)
            self._seconds_lost += time.monotonic() - start
            self.first_error = self.first_error or str(error)
            return str(error)

    def _is_sound(self, case: Case) -> bool:
        """Whether the outputs are worth comparing, and are what the model says that they are."""
        arrays = [value for value in case.outputs.values() if isinstance(value, np.ndarray)]
        if arrays and not any(
            a.size and not (is_float(a.dtype) and np.isnan(a).all()) for a in arrays
        ):
            return False
        declared = (describe(value.name, value.type) for value in self._model.graph.output)
        return not self._shaped or all(
            spec.takes(value.shape)
            for spec in declared
            if isinstance(value := case.outputs.get(spec.name), np.ndarray)
        )
