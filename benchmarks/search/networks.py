"""Generated networks with control flow that TensorRT rejects, for reasons that no rule knows."""

import tempfile
from pathlib import Path

import onnxdoctor
from benchmarks.graphs.networks import draw
from benchmarks.search.refusals import Outcome
from onnxdoctor.core.profile import BOUNDS


def search_network(name: str, seconds: float) -> Outcome | None:
    """None where there was no search."""
    case = draw(name)
    shapes = {f"{bound}_shapes": case.profile.at(bound) for bound in BOUNDS}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fixed.onnx")
        result = onnxdoctor.fix(case.model, path, target="rtx", timeout=seconds, **shapes)
        if not result.searches:
            return None
        again = onnxdoctor.check(path, target="rtx", build=True, **shapes).build
    is_cured = again is not None and again.status == "built" and result.comparison.status == "same"
    search = result.searches[0]
    changes = "; ".join(each.summary for each in result.changes if each.cause == search.cause)
    return Outcome(name, is_cured, f"{search.seconds:.0f} s, {changes or search.status}")
