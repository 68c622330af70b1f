"""The naming and import rules of docs/architecture.md that import-linter does not cover."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

from tests.runner import ROOT


def parse_modules():
    for folder, package in (("onnxdoctor", "onnxdoctor"), ("rules", "onnxdoctor.rules")):
        for path in (ROOT / folder).rglob("*.py"):
            name = ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts])
            yield name.removesuffix(".__init__"), ast.parse(path.read_bytes())


MODULES = dict(parse_modules())


def list_imports(node):
    """Late ones too, but not those that only a type checker follows."""
    if isinstance(node, ast.ImportFrom):
        names = (f"{node.module}.{alias.name}" for alias in node.names)
        yield from (name if name in MODULES else node.module for name in names)
    is_typing = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if is_typing else ast.iter_child_nodes(node):
        yield from list_imports(child)


def test_there_is_no_import_cycle():
    graph = {name: set(list_imports(tree)) for name, tree in MODULES.items()}
    order = list(TopologicalSorter(graph).static_order())  # raises CycleError
    assert order.index("onnxdoctor.ir.graph") < order.index("onnxdoctor.rule_api")


def test_no_two_classes_share_a_name():
    nodes = (node for name, tree in MODULES.items() for node in tree.body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
