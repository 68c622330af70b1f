from collections.abc import Iterator
from typing import Any

from onnxdoctor.rule_api import Context, Effect, Fix, Node, Problem, Rule
from onnxdoctor.targets import releases

_LITERALS = ("value_int", "value_ints", "value_float", "value_floats")


class AttributeSpelling(Rule):
    """The release takes this node only when an attribute is written another way.

    - Reshape from opset 14 must spell out `allowzero` (8.0 Reshape; mended after 8.4.1).
    - ScatterND must leave out `reduction="none"` (10.0 to 10.8 ScatterND).
    - Constant must use `value`. 7.x crashes on `value_int` and its kin, and 8.x reads the integer
      ones from the attribute's float field, which gives 0 or an empty list (7.2, 8.6 Constant).
    """

    name = "attribute-spelling"
    releases = releases("7.0-10.8")
    operators = ("Constant", "Reshape", "ScatterND")
    cure = "Use a newer release. No export option changes this."
    messages = (r"Attribute not found: (allowzero|value)\b", r'!attrs\.count\("reduction"\)')

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        attrs = node.attrs
        if node.op == "Reshape" and node.opset >= 14 and "allowzero" not in attrs:
            message = "it leaves out allowzero, which the parser demands from opset 14 on"
            yield _problem(node, message, "8.0-8.4", attrs | {"allowzero": 0})
        elif node.op == "ScatterND" and attrs.get("reduction") == "none":
            message = "it spells out reduction='none', and the parser refuses any reduction"
            yield _problem(node, message, "10.0-10.8", {})
        elif node.op == "Constant" and (name := next(iter(attrs), "")) in _LITERALS:
            as_tensor = {"value": node.outputs[0].stored}
            message = f"it holds its value in '{name}'"
            yield _problem(
                node, f"{message}, and the parser knows only 'value'", "7.0-7.2", as_tensor
            )
            if name.startswith("value_int") and attrs[name]:
                message += ", which the parser reads as 0 or as an empty list"
                yield _problem(node, message, "8.0-8.6", as_tensor, Effect.WRONG)

    def fix(self, problem: Problem, context: Context) -> Fix:
        def respell() -> None:
            problem.node.attrs = problem.detail

        return Fix("write an attribute as the parser wants it", respell)


def _problem(
    node: Node, message: str, affected: str, attrs: dict[str, Any], effect: Effect = Effect.REFUSED
) -> Problem:
    return Problem(node, message, releases=releases(affected), effect=effect, detail=attrs)
