from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Effect, Node, Problem, RewritingRule, Severity
from onnxdoctor.targets import ALL, releases_with


class GridSampleMode(RewritingRule):
    """GridSample's modes `linear` and `cubic` are run as `nearest`.

    Opset 20 renamed `bilinear` and `bicubic`. The parser knows only the old names, and takes any
    other for `nearest` (8.5 and 10.1 GridSample; onnx-tensorrt pull request 1060 shows it on 11.1).
    Measured: TensorRT-RTX 1.4 has the fault, and the parser of 1.7 sets the right mode.
    """

    name = "grid-sample-mode"
    releases = releases_with("grid-sample-ignores-new-modes")
    effect = Effect.WRONG
    operators = ("GridSample",)
    cure = "Export at opset 19 or below, where the modes have their old names."

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        if (mode := node.attrs.get("mode")) in ("linear", "cubic"):
            message = f"GridSample's mode '{mode}' is run as 'nearest'"
            confirmed = releases_with("grid-sample-ignores-new-modes-confirmed")
            yield Problem(node, message, releases=confirmed)
            yield Problem(node, message, releases=ALL - confirmed, severity=Severity.WARNING)
