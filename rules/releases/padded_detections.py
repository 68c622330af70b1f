from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Effect, Node, Problem, Rule, Severity
from onnxdoctor.targets import releases_with


class PaddedDetections(Rule):
    """NonMaxSuppression runs as a plugin whose output is padded to a fixed size.

    Before 8.5, no tensor's size can depend on data. The engine gives the most rows that could be
    selected, where onnxruntime gives only those that were (8.2 NonMaxSuppression).
    """

    name = "padded-detections"
    releases = releases_with("nms-padded-output")
    operators = ("NonMaxSuppression",)
    severity = Severity.WARNING
    effect = Effect.WRONG
    cure = (
        "Use TensorRT 8.5 or later, or EfficientNMS_TRT, which also gives the count of detections."
    )

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        yield Problem(node, "its output is padded to a fixed number of rows, which later nodes see")
