"""Sizes that depend on data, carried as their upper bounds."""

from onnxdoctor.core.rule import Fix
from onnxdoctor.errors import CannotFix
from onnxdoctor.ir.graph import Model
from onnxdoctor.targets import Releases


def plan_static_outputs(model: Model, rows: int, targets: Releases) -> Fix | None:
    raise CannotFix("outputs can't be padded yet")
