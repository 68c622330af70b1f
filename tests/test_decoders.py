"""Small forms of exported decoders: their feeds, and what one `fix` makes of them."""

import numpy as np
import pytest

import onnxdoctor
from onnxdoctor.core.profile import Profile
from onnxdoctor.runtime.compare.comparator import Comparator
from tests.runtime.support import needs_rtx, random, save

# The mask broadcasts against the keys, so only the sum of both lengths runs.
WITH_PAST = """g (float[batch,new] x, float[batch,past] cache, float[batch,"LENGTH"] gate)
    => (float[batch,?] y) { keys = Concat<axis=1>(cache, x)  y = Mul(keys, gate) }"""
MERGED = """g (float[batch,new] x, float[batch,past] cache, bool[1] use_cache)
    => (float[batch,?] present) { present = If(use_cache) <
        then_branch = later () => (float[?,?] longer) { longer = Concat<axis=1>(cache, x) },
        else_branch = first () => (float[?,?] own) { own = Relu(x) }> }"""
ROTARY = """<ir_version: 10, opset_import: ["" : 23]>
g (float[batch,2,length,8] x, float[1,length,4] cos, float[1,length,4] sin)
    => (float[batch,2,length,8] y) { y = RotaryEmbedding(x, cos, sin) }"""
LEAST, MOST = {"x": (1, 1), "cache": (1, 0)}, {"x": (4, 3), "cache": (4, 9)}


@pytest.mark.parametrize("name", ["past + new", "total"])
@pytest.mark.parametrize("profile", [Profile(), Profile(LEAST, MOST, MOST)], ids=["free", "ranged"])
def test_a_mask_covers_the_past_and_the_new_tokens(tmp_path, name, profile):
    path = save(tmp_path / "m.onnx", WITH_PAST.replace("LENGTH", name))
    with Comparator(path, profile=profile) as comparator:
        lengths = {tuple(v.shape[1] for v in feed.values()) for feed in comparator.feeds}
    assert len(lengths) > 1
    assert all(new + past == total for new, past, total in lengths)
    assert not profile or (1, 0, 1) in lengths


def test_both_branches_of_a_merged_decoder_meet_an_empty_past(tmp_path):
    path = save(tmp_path / "m.onnx", MERGED)
    with Comparator(path, profile=Profile(LEAST, MOST, MOST)) as comparator:
        empty = [feed for feed in comparator.feeds if not feed["cache"].size]
    assert {feed["use_cache"].item() for feed in empty} == {False, True}


@needs_rtx
def test_a_rotary_cache_of_one_batch_is_compared_where_it_runs_and_with_saved_outputs(tmp_path):
    original, fixed = tmp_path / "m.onnxtxt", tmp_path / "fixed.onnx"
    original.write_text(ROTARY)
    profile = {
        "min_shapes": {"x": (1, 2, 1, 8), "cos": (1, 1, 4), "sin": (1, 1, 4)},
        "max_shapes": {"x": (4, 2, 6, 8), "cos": (1, 6, 4), "sin": (1, 6, 4)},
    }
    result = onnxdoctor.fix(original, fixed, target="rtx", **profile)
    assert (result.build.status, result.comparison.outcome) == ("built", "partial")
    assert "max, except at the smallest batch" in result.comparison.reason
    assert (1, 2, 6, 8) in [feed["x"] for feed in result.comparison.feeds]
    assert onnxdoctor.verify(fixed, reference=original, **profile).verdict != "fail"

    x, angles = random(3, 2, 5, 8), random(1, 5, 4)
    cos, sin, real, imaginary = np.cos(angles), np.sin(angles), x[..., :4], x[..., 4:]
    y = np.concatenate([real * cos - imaginary * sin, real * sin + imaginary * cos], axis=3)
    np.savez(tmp_path / "in.npz", x=x, cos=cos, sin=sin)
    np.savez(tmp_path / "out.npz", y=y)
    saved = onnxdoctor.verify(fixed, inputs=[tmp_path / "in.npz"], reference=tmp_path / "out.npz")
    assert "1 output correct" in " ".join([saved.summary, *saved.notes])
