"""Which pairs of Convs are flagged, and that a padded kernel computes the same."""

import pytest

import onnxdoctor
from tests.transforms.harness import assert_same, feeds_for, fixed, parse

TARGET = "rtx-1.4"
SAME = 'auto_pad="SAME_UPPER"'


def make_pair(first, second, kernel="3,3", batch="n", group=4):
    return parse(
        f"""g (float[{batch},4,12,11] x, float[4,{4 // group},{kernel}] small,
        float[4,{4 // group},5,5] large, float[4] bias) => (float[] y) {{
        a = Conv<group={group}, {first}>(x, small, bias)
        b = Conv<group={group}, {second}>(x, large)  y = Add(a, b) }}""",
        17,
    )


def is_flagged(model, target=TARGET, **options):
    found = onnxdoctor.check(model, target=target, **options).findings
    return any(each.rule == "grouped-conv-kernels" for each in found)


@pytest.mark.parametrize(
    ("first", "second", "kernel"),
    [
        ("pads=[1,1,1,1]", "pads=[2,2,2,2]", "3,3"),
        ("pads=[0,1,1,1], strides=[2,2]", "pads=[1,2,2,2], strides=[2,2]", "3,3"),
        ("pads=[2,2,2,2], dilations=[2,2]", "pads=[4,4,4,4], dilations=[2,2]", "3,3"),
        ("pads=[0,0,1,0]", "pads=[2,2,2,2]", "2,1"),
        ('auto_pad="VALID"', "pads=[1,1,1,1]", "3,3"),
        (SAME, SAME, "3,3"),
        (f"{SAME}, strides=[2,2]", f"{SAME}, strides=[2,2]", "3,3"),
    ],
)
def test_the_padded_kernel_gives_the_same_outputs(first, second, kernel):
    model = make_pair(first, second, kernel)
    changed = fixed(model, TARGET)
    assert is_flagged(model) and not is_flagged(changed)
    assert_same(model, changed, feeds_for(model, n=2))


def test_it_takes_groups_a_shape_that_can_change_and_that_release():
    assert not is_flagged(make_pair(SAME, SAME, group=1))
    assert not is_flagged(make_pair(SAME, SAME, batch="2"))
    one_shape = {f"{bound}_shapes": {"x": (2, 4, 12, 11)} for bound in ("min", "opt", "max")}
    assert not is_flagged(make_pair(SAME, SAME), **one_shape)
    assert not any(is_flagged(make_pair(SAME, SAME), each) for each in ("rtx", "10.3", "10.16"))
