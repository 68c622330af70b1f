"""The work of `fix` as a block is repeated, counted in rounds and inferences."""

from collections import Counter
from dataclasses import replace

import onnx
import pytest

from benchmarks.stress import growth_models
from benchmarks.stress.growth_models import BLOCKS, CONDITION, SELECT, make_model
from onnxdoctor.commands.job import Job
from onnxdoctor.config.options import parse_options
from onnxdoctor.core.rule import Problem, Rule
from onnxdoctor.ir import edit
from onnxdoctor.ir.importer import load_model
from onnxdoctor.ir.shape_inference import graphs
from onnxdoctor.linter import fixer
from onnxdoctor.linter.rollback import fix_with_rollback
from onnxdoctor.runtime.compare.comparator import Comparator
from onnxdoctor.transforms.replacement import plan_replacement
from tests.transforms.harness import assert_same, feeds_for, fixed, parse

RANGE = {"min_shapes": ["x:1x8"], "max_shapes": ["x:4x8"]}
SINES = "  ".join(f"@w{index + 1} = Sin(@w{index})" for index in range(40))
# A fix of either kind reaches past the first window.
LONG_BLOCKS = {
    "long_masks": ("2,8", f"{SELECT}  @w0 = Neg(@g)  {SINES}  @ = ScatterND($, @p, @w40)"),
    "long_branches": (
        "2,8",
        f"""{CONDITION}
        @w0 = If(@c) <then_branch = a () => (float[] @a) {{ @a = Unsqueeze($, zeros) }},
                      else_branch = b () => (float[] @b) {{ @b = Neg($) }}>
        {SINES}  @ = Reshape(@w40, two_rows)""",
    ),
}
# Until one is fixed, the shape of the next one's input is unknown, under the profile too.
SUMS_FROM_A_SCALAR = """@ = Loop(two, yes, half)
    <body = b (int64 @i, bool @c, float[] @k) => (bool @again, float[] @next) {
        @again = Identity(@c)  @next = Add(@k, $) }>"""


@pytest.fixture(autouse=True)
def _more_blocks(monkeypatch):
    more = LONG_BLOCKS | {"sums": ("2,8", SUMS_FROM_A_SCALAR)}
    monkeypatch.setattr(growth_models, "BLOCKS", BLOCKS | more)


def count_work(model, **options):
    """Rounds over the whole model, and inferences of one node; also gives the fixed model."""
    counts = Counter()
    with pytest.MonkeyPatch.context() as patch:
        for module, name in ((edit, "clean_up"), (graphs, "infer_operator")):
            function = getattr(module, name)
            patch.setattr(module, name, lambda x, f=function, n=name: counts.update([n]) or f(x))
        result = fixed(model, **options)
    return counts["clean_up"], counts["infer_operator"], result


def assert_linear(name, side_by_side=False, few=8, **options):
    models = [make_model(name, count, side_by_side=side_by_side) for count in (few, 3 * few)]
    (rounds, work, _), (more_rounds, more_work, result) = (count_work(m, **options) for m in models)
    assert more_rounds <= rounds + 2
    assert more_work < 4.5 * work  # it would be 9 times, if quadratic
    return models[1], result


def count_operators(model):
    return Counter((node.kind, node.graph.depth) for node in load_model(model).graph.walk())


@pytest.mark.parametrize("name", [*BLOCKS, *LONG_BLOCKS])
def test_a_chain_takes_linear_work_and_keeps_its_outputs(name):
    model, result = assert_linear(name)
    assert_same(model, result, feeds_for(model, T=1), tolerance=1e-3)


@pytest.mark.parametrize("name", ["uneven_branches", "masked_writes", "while_loops", "qdq"])
def test_blocks_side_by_side_take_linear_work(name):
    assert_linear(name, side_by_side=True)


@pytest.mark.parametrize("name", ["squeezes_before_gemm", "masked_sums", "slicing_loops"])
def test_so_it_is_for_an_older_release(name):
    assert_linear(name, target="8.4")


def test_facts_under_the_profile_follow_the_fixes():
    assert_linear("sums", few=20, min_shapes=["x:2x8"], max_shapes=["x:2x8"])
    assert_linear("masked_sums", **RANGE)


@pytest.mark.parametrize("name", ["uneven_branches", "compressions", "list_loops", "long_masks"])
def test_a_sweep_makes_the_same_fixes_as_a_round_for_each_node(name, monkeypatch):
    model = make_model(name, 8)
    swept = count_operators(fixed(model))
    monkeypatch.setattr(fixer, "ROUNDS_BEFORE_SWEEP", 1000)
    assert count_operators(fixed(model)) == swept


def test_a_long_chain_inside_a_branch_is_swept_too():
    def make(count):
        model = make_model("masked_writes", count)
        outer = parse(
            """g (float[2,8] x, bool c) => (float[2,8] z) {
                z = If(c) <then_branch = a () => (float[2,8] y) { y = Neg(x) },
                           else_branch = b () => (float[2,8] e) { e = Abs(x) }> }""",
            17,
        )
        branch = outer.graph.node[0].attribute[0].g
        del branch.node[:]
        branch.node.extend(model.graph.node)
        branch.initializer.extend(model.graph.initializer)
        return outer

    (rounds, _, _), (more_rounds, _, result) = (count_work(make(count)) for count in (8, 24))
    assert more_rounds == rounds
    onnx.checker.check_model(result, full_check=True)
    assert_same(make(24), result, feeds_for(make(24), 6))


class OneAtATime(Rule):
    name, operators, cure = "no-neg", ("Neg",), ""
    wrong_at = ""

    def __init__(self):
        self.fewest_shown = 1000

    def check_node(self, node, context):
        self.fewest_shown = min(self.fewest_shown, len(context.nodes()))
        yield Problem(node, "unwanted")

    def fix(self, problem, context):
        factor = -1.1 if problem.node.name == self.wrong_at else -1.0
        fix = plan_replacement(problem.node, lambda b, n: n.inputs[0] * factor, "replace")
        return replace(fix, whole_graph=True)


def run_rule(rule):
    nodes = " ".join(f"[n{index}] t{index + 1} = Neg(t{index})" for index in range(60))
    model = parse(f"g (float[4] t0) => (float[4] t60) {{ {nodes} }}", 17)
    job = Job(model, parse_options(target=["rtx"]))
    with job.on_disk() as original, Comparator(original) as reference:

        def compare(run):
            with job.on_disk(run.context) as path:
                return reference.compare(path)

        return fix_with_rollback(job.load_original, lambda f: f.apply_rules([rule], False), compare)


def test_only_a_local_rule_is_shown_a_part_of_the_model():
    other, local = OneAtATime(), type("Local", (OneAtATime,), {"is_local": True})()
    assert [len(run_rule(rule).fixer.steps) for rule in (other, local)] == [60, 60]
    assert other.fewest_shown == 60 and local.fewest_shown < 30


def test_a_wrong_step_in_the_middle_of_a_sweep_is_found():
    rule = type("Wrong", (OneAtATime,), {"is_local": True, "wrong_at": "n37"})()
    assert [step.place for step, _ in run_rule(rule).rolled_back] == ["n37"]
