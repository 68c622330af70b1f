from collections.abc import Iterator

from onnxdoctor.rule_api import CannotFix, Context, Fix, Problem, Rule, Severity, Tensor, first_fix
from onnxdoctor.rules.operators._base import reaches_builder
from onnxdoctor.rules.shapes._base import sized_by_data
from onnxdoctor.targets import MAINLINE, RTX
from onnxdoctor.transforms.control_flow.loop import Loop
from onnxdoctor.transforms.control_flow.sliding_slices import is_window, window_fix
from onnxdoctor.transforms.control_flow.unrolling import unrolling_fix


class LoopVaryingShape(Rule):
    """Inside a Loop or Scan, a size or a Slice's bound is computed from a variable of the loop.

    TensorRT works out all shapes before the loop runs. TensorRT-RTX refuses even x[i:i+1], whose
    shape never changes, with an internal assertion that names no node. `fix` writes such a window
    as a Gather, and unrolls other loops whose trip count is a constant.
    """

    name = "loop-varying-shape"
    cure = "Index with Gather, and mask a tensor of fixed size in place of one that grows."
    messages = (
        r"newNodeOrder\.size\(\) == g\.nodes\.size\(\)",
        r"Data-dependent shapes are only allowed",
    )

    def check(self, context: Context) -> Iterator[Problem]:
        for node, sources in context.shared(sized_by_data).items():
            if sources.loop_variables and reaches_builder(node, context):
                variable = sources.loop_variables[0]
                message = f"{node.op}'s shape is computed from the loop variable '{variable.name}'"
                yield Problem(node, message, releases=RTX, detail=variable)
                if not is_window(node):  # mainline's builder is closed, so we can't be sure
                    doubt = Severity.WARNING
                    yield Problem(node, message, releases=MAINLINE, severity=doubt, detail=variable)

    def fix(self, problem: Problem, context: Context) -> Fix:
        return first_fix(lambda: window_fix(problem.node), lambda: _unrolling(problem.detail))


def _unrolling(variable: Tensor) -> Fix:
    owner = variable.graph.owner if variable.graph else None
    if owner is None or owner.kind not in ("Loop", "Scan") or not (loop := Loop.of(owner)):
        raise CannotFix
    return unrolling_fix(loop)
