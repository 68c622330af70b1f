"""Alternatives by name and place, so that they can be made again in any copy of a model."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from onnxdoctor.core.context import Context
from onnxdoctor.core.rule import Fix, Rule
from onnxdoctor.errors import CannotFix, OnnxDoctorError, require
from onnxdoctor.ir.facts import Origin
from onnxdoctor.ir.graph import Graph, Model, Node
from onnxdoctor.ir.op_traits import RESHAPES
from onnxdoctor.ir.traversal import find_nearest, list_consumers, list_producers
from onnxdoctor.linter.checker import run_rules
from onnxdoctor.linter.fixer import Fixer, Kind, StepFailed
from onnxdoctor.transforms.alternatives import list_alternatives
from onnxdoctor.transforms.alternatives.element_types import plan_float
from onnxdoctor.transforms.alternatives.whole_model import MODEL_ALTERNATIVES

_FLOAT = "float"
_MAX_PLACES = 24  # an alternative that has more is only tried at all of them at once
_FLOAT_NEIGHBOURS = (0, 2, 8, 32)
_GUESSED_DIMENSION = 16


class Edit(NamedTuple):
    alternative: str
    labels: tuple[str, ...] = ()  # none for one of the whole model


Edits = tuple[Edit, ...]


class Cost(NamedTuple):
    """In order of weight."""

    added_outputs: bool
    changes_types: bool  # of inputs or outputs
    has_notice: bool
    elements: int  # that the nodes write


@dataclass(frozen=True)
class Editor:
    """Makes edits in fresh copies of one model, and lets the rules fix what they bring in."""

    load: Callable[[], Context]
    cause: str
    rules: Sequence[Rule]
    banned: Collection[Kind] = ()

    def apply(self, edits: Edits) -> Fixer | None:
        """None where one of them applies nowhere."""
        context = self.load()
        if not edits:
            return Fixer(context)
        known = {each.key for each in run_rules(context, self.rules)}
        fixer = Fixer(context, self.banned, spared=known)
        try:
            for edit in edits:
                count = len(fixer.steps)
                for node, fix in _plan(edit, fixer.context):
                    fixer.apply_at(self.cause, node, fix)
                if len(fixer.steps) == count:
                    return None
                fixer.clean_up()
                fixer.apply_rules(self.rules, unsafe=False)
        except StepFailed:
            return None
        return fixer


def estimate_cost(old: Model, fixer: Fixer) -> Cost:
    new = fixer.context.model
    before, after = ([t.dtype for t in (*m.inputs, *m.outputs)] for m in (old, new))
    # Where a rewrite hides a shape from inference, it is taken to be the largest there was.
    largest = max(_list_volumes(old, 1), default=1)
    has_notice = any(step.notice for step in fixer.steps)
    return Cost(
        len(after) > len(before), before != after, has_notice, sum(_list_volumes(new, largest))
    )


def _list_volumes(model: Model, unknown: int) -> Iterator[int]:
    for node in model.graph.walk():
        for tensor in node.outputs if node.kind not in RESHAPES else ():
            sizes = (d if isinstance(d, int) else _GUESSED_DIMENSION for d in tensor.shape or ())
            if tensor.origin is Origin.DATA:
                yield unknown if tensor.shape is None else math.prod(sizes)


def list_edits(context: Context, labels: Collection[str]) -> list[Edit]:
    """All that apply to these nodes: at each alone, and at all together."""
    region = _find_nodes(context, labels)
    places: dict[str, list[str]] = {}
    for node in region:
        for name, plan in _list_alternatives(node, context).items():
            if _try(plan):
                places.setdefault(name, []).append(node.label)
    edits = [Edit(name) for name in MODEL_ALTERNATIVES]
    few = {name: found for name, found in places.items() if len(found) <= _MAX_PLACES}
    edits += [Edit(name, (label,)) for name, found in few.items() for label in found]
    edits += [Edit(name, tuple(found)) for name, found in places.items()]
    edits += [Edit(_FLOAT, add_neighbours(context, labels, count)) for count in _FLOAT_NEIGHBOURS]
    return [edit for edit in dict.fromkeys(edits) if any(_plan(edit, context))]


def add_neighbours(context: Context, labels: Collection[str], count: int) -> tuple[str, ...]:
    """With the nearest few to each, and any If or Loop around it."""

    def list_neighbours(node: Node) -> Iterable[Node]:
        return (n for n in (*list_producers(node), *list_consumers(node)) if n.op != "Constant")

    region = _find_nodes(context, labels)
    near = {n for node in region for n in (node, *node.ancestors)}
    near.update(n for node in region for n in find_nearest(node, list_neighbours, count))
    return tuple(dict.fromkeys(node.label for node in context.nodes() if node in near))


def add_repeats(context: Context, edit: Edit, region: Collection[str]) -> Edit:
    """Deep models repeat their layers, and with them a fault. Only links in `region` matter."""
    patterns = [
        (_describe(node), {link for link, other in _list_links(node) if other.label in region})
        for node in _find_nodes(context, edit.labels)
    ]
    repeats = (
        node.label
        for node in context.nodes()
        for description, links in patterns
        if _describe(node) == description and links <= {link for link, _ in _list_links(node)}
    )
    return edit._replace(labels=tuple(dict.fromkeys([*edit.labels, *repeats])))


def _describe(node: Node) -> Hashable:
    """All but sizes: a count above 1, such as of groups, is like any other."""
    attrs = [
        (name, min(value, 2) if isinstance(value, int) else repr(value))
        for name, value in sorted(node.attrs.items())
        if not isinstance(value, Graph)
    ]
    return node.kind, tuple(attrs), tuple((t.dtype, t.rank, t.origin) for t in node.inputs)


def _list_links(node: Node) -> Iterator[tuple[tuple[str, str], Node]]:
    yield from ((("reads", other.kind), other) for other in list_producers(node))
    yield from ((("feeds", n.kind), n) for n in list_consumers(node) if n.kind != "Shape")


def _find_nodes(context: Context, labels: Collection[str]) -> list[Node]:
    wanted = set(labels)
    return [node for node in context.nodes() if node.label in wanted]


def _plan(edit: Edit, context: Context) -> Iterator[tuple[Node | None, Fix]]:
    """Lazily, since a fix may remove the next node."""
    nodes = _find_nodes(context, edit.labels)
    if edit.alternative in MODEL_ALTERNATIVES:
        if fix := _try(lambda: MODEL_ALTERNATIVES[edit.alternative](context)):
            yield None, fix
    elif edit.alternative == _FLOAT:
        if fix := _try(lambda: plan_float(nodes)):
            yield None, fix
    else:
        for node in nodes:
            plan = not node.removed and _list_alternatives(node, context).get(edit.alternative)
            if plan and (fix := _try(plan)):
                yield node, fix
                if fix.whole_graph:
                    return


def _list_alternatives(node: Node, context: Context) -> dict[str, Callable[[], Fix]]:
    with suppress(LookupError):  # a rewrite's condition, on a node that lacks an input
        return list_alternatives(node, context)
    return {}


def _try(plan: Callable[[], Fix]) -> Fix | None:
    try:
        fix = plan()
        require(not fix.loss, "only exact changes are tried")
    except CannotFix:
        return None
    except OnnxDoctorError:
        raise
    except Exception:  # no rule has looked at the node, so it may be one that the plan can't read
        return None
    return fix
