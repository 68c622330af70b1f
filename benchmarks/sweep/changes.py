"""Every exact way to change a model: each rewrite alone, and `fix` for each target."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import onnx

from onnxdoctor.commands.job import Job
from onnxdoctor.config.options import parse_options
from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir import edit
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.ir.graph import Model, Node
from onnxdoctor.ir.importer import load_model
from onnxdoctor.linter.fixer import Fixer
from onnxdoctor.targets import NONE
from onnxdoctor.transforms import rewrite

_ANY_TARGET = rewrite.ConversionTarget(NONE)
_LAST_RESORT = 90  # ONNX's function bodies, which `fix` uses only where nothing else matches
_applied: set[str] = set()


class Changed(NamedTuple):
    how: str  # a rewrite, or a target and the rules that acted for it
    model: onnx.ModelProto | None  # None if the change crashed
    rewrites: frozenset[str] = frozenset()


@functools.cache
def watch_rewrites() -> set[str]:
    """Has each registered rewrite note it when it is applied, and gives their names."""

    def watch(each: rewrite.Rewrite, name: str) -> rewrite.Rewrite:
        def plan(node: Node, target: rewrite.ConversionTarget) -> Fix:
            fix = each.plan(node, target)
            return replace(fix, apply=lambda: (_applied.add(name), fix.apply()))

        names.add(name)
        return each._replace(plan=plan)

    names: set[str] = set()
    rewrite.list_rewrites("")  # loads them
    first_kinds: dict[object, str] = {}  # some rewrites share a name
    for kind, found in sorted(rewrite._REGISTRY.items()):
        found[:] = [watch(r, f"{r.name} ({first_kinds.setdefault(r.plan, kind)})") for r in found]
    return names


def list_changes(model: onnx.ModelProto, targets: tuple[str, ...]) -> Iterator[Changed]:
    watch_rewrites()
    ways: dict[str, Callable[[], tuple[str, Model]]] = {}
    for index, node in enumerate(load_model(model).graph.walk()):
        matching = [r for r in rewrite.list_rewrites(node.kind) if r.when(node, _ANY_TARGET)]
        for each in () if node.fault else matching:
            if each.priority < _LAST_RESORT or len(matching) == 1:
                ways[f"{each.name} {node.kind}"] = functools.partial(_rewrite, model, index, each)
    ways |= {target: functools.partial(_fix, model, target) for target in targets}
    for name, way in ways.items():
        _applied.clear()
        try:
            how, view = way()
            changed = view.file.filled(export_model(view))
        except CannotFix:
            continue
        except Exception as error:
            yield Changed(f"{name}: {error!r}", None)
        else:
            yield Changed(how, changed, frozenset(_applied))


def _rewrite(model: onnx.ModelProto, index: int, each: rewrite.Rewrite) -> tuple[str, Model]:
    view = load_model(model)
    fix = each.plan(list(view.graph.walk())[index], _ANY_TARGET)
    require(not fix.loss, "it is lossy")
    fix.apply()
    edit.clean_up(view)
    return each.name, view


def _fix(model: onnx.ModelProto, target: str) -> tuple[str, Model]:
    job = Job(model, parse_options(target=[target]))
    fixer = Fixer(job.load_original())
    fixer.apply_rules(job.rules, unsafe=False)
    require(fixer.steps, "nothing is to be fixed")
    return " ".join([target, *sorted({step.cause for step in fixer.steps})]), fixer.context.model
