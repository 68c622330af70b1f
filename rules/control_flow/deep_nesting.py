from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Node, Problem, Rule
from onnxdoctor.targets import releases

_DEEPEST = 24


class DeepNesting(Rule):
    """Subgraphs are nested more than 24 deep, which is the parser's limit."""

    name = "deep-nesting"
    releases = releases("10.0-, rtx")
    operators = ("If", "Loop", "Scan")
    cure = "Flatten the chain of conditions: compute the cases side by side and choose with Where."
    messages = (r"nested structures that exceed the maximum allowed",)

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        if len(node.ancestors) == _DEEPEST:
            yield Problem(node, f"its subgraphs are nested {_DEEPEST + 1} deep, past {_DEEPEST}")
