from collections.abc import Iterator

from onnxdoctor.rule_api import Context, Effect, Node, Problem, RewritingRule, Severity, Stage
from onnxdoctor.targets import evidence_for, releases_with


class PaddedDetections(RewritingRule):
    """NonMaxSuppression runs as a plugin whose output is padded to a fixed shape.

    Before 8.5, no tensor's shape can depend on data. The engine returns the most rows that could be
    selected, where onnxruntime returns only those that were.

    Fix safety: with `--unsafe` or `--static-outputs`, `fix` writes the NMS with static shapes. That
    is exact within a bound on candidates and rounds, and a new output tells when it was passed.
    """

    name = "padded-detections"
    releases = releases_with("nms-padded-output")
    operators = ("NonMaxSuppression",)
    severity = Severity.WARNING
    effect = Effect.WRONG
    evidence = evidence_for("nms-padded-output")
    stage = Stage.BOUND_SHAPES
    cure = "Use TensorRT 8.5 or later, or `fix --static-outputs N`, which also returns the count."

    def check_node(self, node: Node, context: Context) -> Iterator[Problem]:
        yield Problem(node, "NonMaxSuppression's output is padded to a fixed number of rows")
