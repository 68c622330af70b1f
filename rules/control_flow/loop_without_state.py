from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Fix, Problem
from onnxdoctor.rules.control_flow._base import LoopRule
from onnxdoctor.targets import releases
from onnxdoctor.transforms.control_flow.loop import Loop


class LoopWithoutState(LoopRule):
    """A Loop or Scan carries no value from turn to turn.

    The parser names the layer after the first state, and throws where there is none: for Loop in
    7.1 and 7.2, for Scan from 7.1 (read up to 10.1) and in TensorRT-RTX.
    """

    name = "loop-without-state"
    operators = ("Loop", "Scan")
    cure = "Carry any value, such as a counter."
    messages = (r"vector::_M_range_check: __n \(which is 0\)",)

    def check_loop(self, loop: Loop, context: Context) -> Iterator[Problem]:
        if not loop.states:
            affected = releases("7.1-, rtx" if loop.is_scan else "7.1-7.2")
            yield Problem(loop.node, f"the {loop.node.op} carries no state", releases=affected)

    def fix(self, problem: Problem, context: Context) -> Fix:
        return Fix("give a loop a counter", Loop(problem.node).add_counter)
