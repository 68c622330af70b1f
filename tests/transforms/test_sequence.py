"""Sequences and optionals, against onnxruntime."""

import numpy as np
import pytest

from onnxdoctor.commands.check import check_model
from onnxdoctor.config.options import parse_options
from tests.transforms.harness import assert_same, feeds_for, fixed, operators, parse, sample

HEAD = """g (float[n,4] x, float[n,4] z, bool flag) => (float[] y) <int64 zero = {0},
    int64 last = {-1}, int64 two = {2}, int64 three = {3}, int64[2] parts = {1, 3},
    bool yes = {1}>"""
APPENDING = """s = Loop({count}, yes, {start}) <body = step (int64 i, bool go, seq(float[]) before)
    => (bool again, seq(float[]) after) {{
    again = Identity(go)  {item}  after = SequenceInsert(before, item) }}>"""
BY_NUMBER = "number = Cast<to=1>(i)  item = Mul(x, number)"

GRAPHS = {
    "concat": "s = SequenceConstruct(x, z)  y = ConcatFromSequence<axis=-1>(s)",
    "stack": "s = SequenceConstruct(x, z)  y = ConcatFromSequence<axis=-1, new_axis=1>(s)",
    "edits": """a = SequenceEmpty()  b = SequenceInsert(a, x)  c = SequenceInsert(b, z, zero)
        m = Neg(x)  d = SequenceInsert(c, m, last)  e = SequenceErase(d)
        y = ConcatFromSequence<axis=0>(e)""",
    "computed position": """s = SequenceConstruct(x, z)  at = Cast<to=7>(flag)
        y = SequenceAt(s, at)""",
    "length": "s = SplitToSequence(x)  n = SequenceLength(s)  y = Cast<to=1>(n)",
    "unbind": "s = SplitToSequence<keepdims=0>(x)  y = SequenceAt(s, last)",
    "rows": "s = SplitToSequence(x)  y = ConcatFromSequence<axis=1>(s)",
    "restack": "s = SplitToSequence<keepdims=0>(x)  y = ConcatFromSequence<axis=1, new_axis=1>(s)",
    "uneven chunks": "s = SplitToSequence<axis=1>(x, three)  y = SequenceAt(s, last)",
    "given parts": "s = SplitToSequence<axis=-1>(x, parts)  y = SequenceAt(s, last)",
    "map": """s = SequenceConstruct(x, z)
        t = SequenceMap(s, z) <body = each (float[] a, float[] b) => (float[] c) { c = Mul(a, b) }>
        y = ConcatFromSequence<axis=0>(t)""",
    "optional": """o = Optional(x)  has = OptionalHasElement(o)  it = OptionalGetElement(o)
        y = Where(has, it, z)""",
    "if": """s = If(flag) <then_branch = so () => (seq(float[]) a) { a = SequenceConstruct(x, z) },
        else_branch = no () => (seq(float[]) b) { m = Neg(x)  b = SequenceConstruct(z, m) }>
        y = ConcatFromSequence<axis=1>(s)""",
    "appended in a loop": "e = SequenceEmpty()  k = Size(x)  "
    + APPENDING.format(count="k", start="e", item=BY_NUMBER)
    + "y = ConcatFromSequence<axis=1>(s)",
    "read in a loop": "e = SequenceConstruct(x)  "
    + APPENDING.format(count="two", start="e", item="a = SequenceAt(before, i)  item = Exp(a)")
    + "y = ConcatFromSequence<axis=0, new_axis=1>(s)",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_container_becomes_tensors(name):
    model = parse(f"{HEAD} {{ {GRAPHS[name]} }}", 17)
    assert all(f.fixable for f in find_errors(model)) and find_errors(model)
    changed = fixed(model)
    assert not [op for op in operators(changed) if "Sequence" in op or "Optional" in op]
    feeds = [
        feeds_for(model, n=n)[0] | {"flag": np.array(flag), "z": sample(n, 4, seed=9)}
        for n in (1, 3)
        for flag in (True, False)
    ]
    assert_same(model, changed, feeds)


def test_sequence_output_has_no_fix():
    model = parse("g (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x, x) }", 17)
    (finding,) = [f for f in find_errors(model) if f.rule == "unsupported-operator"]
    assert "'y' is an input or output of the model" in finding.obstacle


def find_errors(model):
    return [
        f
        for f in check_model(model, parse_options(target=["rtx"])).findings
        if f.severity == "error"
    ]
