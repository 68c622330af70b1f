"""Each detector's tail as an engine, in both forms of NMS."""

import numpy as np
import pytest

import onnxdoctor
from tests.detector_tails import ROWS, TAILS, list_scenes, make_tail


@pytest.mark.parametrize("rows", [None, ROWS], ids=["exact", "static"])
@pytest.mark.parametrize("name", TAILS)
def test_the_engine_finds_many_detections_few_and_none(name, rows, tmp_path):
    model, fixed = make_tail(name), tmp_path / "fixed.onnx"
    feeds = [tmp_path / f"{index}.npz" for index in range(3)]
    for path, scene in zip(feeds, list_scenes(model), strict=True):
        np.savez(path, **scene)
    batch = {each: array.shape for each, array in scene.items()}
    assert onnxdoctor.fix(
        model, fixed, static_outputs=rows, inputs=feeds, opt_shapes=batch
    ).succeeded
    result = onnxdoctor.verify(fixed, reference=model, inputs=feeds, opt_shapes=batch)
    assert result.verdict == "pass", result.summary
