"""The names that most rules need, in one import. Facts about releases are in `targets`."""

from onnxdoctor.core.context import Context
from onnxdoctor.core.findings import Effect, Severity
from onnxdoctor.core.rule import Fix, Problem, Rule, Stage, first_fix
from onnxdoctor.errors import CannotFix, require
from onnxdoctor.ir.builder import Builder, Results
from onnxdoctor.ir.facts import Fact, Origin
from onnxdoctor.ir.graph import Graph, Model, Node, Tensor
from onnxdoctor.transforms.replacement import plan_replacement
from onnxdoctor.transforms.rewrite import RewritingRule, select_rewrite

__all__ = [
    "Builder",
    "CannotFix",
    "Context",
    "Effect",
    "Fact",
    "Fix",
    "Graph",
    "Model",
    "Node",
    "Origin",
    "Problem",
    "Results",
    "RewritingRule",
    "Rule",
    "Severity",
    "Stage",
    "Tensor",
    "first_fix",
    "plan_replacement",
    "require",
    "select_rewrite",
]
