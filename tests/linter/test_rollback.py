"""Rules with deliberately bad fixes, compared in the real onnxruntime and built by TensorRT."""

from dataclasses import replace

import pytest

from onnxdoctor.commands.fix_builds import ResultBuilder
from onnxdoctor.commands.job import Job
from onnxdoctor.config.options import Options, parse_options
from onnxdoctor.core.rule import Fix, Problem, Rule
from onnxdoctor.ir import types
from onnxdoctor.linter.checker import run_rules
from onnxdoctor.linter.rollback import fix_with_rollback
from onnxdoctor.runtime.compare.comparator import Comparator
from onnxdoctor.transforms.replacement import plan_replacement
from tests.runtime.support import needs_rtx
from tests.transforms.harness import parse

MODEL = """g (float[n,4] x) => (float[n,4] y) {
    [flip] a = Neg(x)  [gate] b = Relu(a)  [again] c = Neg(b)  [squash] y = Tanh(c)
}"""


def rule(op, decompose, loss=""):
    class Replacing(Rule):
        name, operators, cure = f"no-{op.lower()}", (op,), ""

        def check_node(self, node, context):
            yield Problem(node, "unwanted")

        def fix(self, problem, context):
            return plan_replacement(
                problem.node, lambda b, n: decompose(b, n.inputs[0]), "replace", loss
            )

    return Replacing()


RIGHT = rule("Neg", lambda b, x: x * -1.0)
WRONG = rule("Relu", lambda b, x: b.Max(x, 0.0) * 1.01)
LOSSY = rule("Tanh", lambda b, x: b.Sigmoid(x * 2.0) * 2.001 - 1.0, loss="a little accuracy")


def run_fixes(*rules, unsafe=False):
    job = Job(parse(MODEL, 17), parse_options(target=["rtx"]))
    with job.on_disk() as original, Comparator(original) as reference:

        def compare(fixer):
            with job.on_disk(fixer.context) as path:
                return reference.compare(path, lossy=any(step.loss for step in fixer.steps))

        outcome = fix_with_rollback(
            job.load_original, lambda fixer: fixer.apply_rules(rules, unsafe), compare
        )
    return outcome, [node.op for node in outcome.fixer.context.model.graph.nodes]


def test_a_wrong_fix_is_named_and_the_right_ones_stay():
    outcome, ops = run_fixes(RIGHT, WRONG)
    assert [(step.cause, step.place) for step, _ in outcome.rolled_back] == [("no-relu", "gate")]
    assert ops == ["Mul", "Relu", "Mul", "Tanh"]
    assert outcome.comparison.status == "same"


def test_a_lossy_fix_needs_unsafe():
    assert "Tanh" in run_fixes(LOSSY)[1]
    outcome, ops = run_fixes(LOSSY, unsafe=True)
    assert "Tanh" not in ops and outcome.comparison.largest_difference > 0


def test_a_lossy_fix_does_not_cover_for_a_wrong_one():
    outcome, ops = run_fixes(LOSSY, WRONG, unsafe=True)
    assert [step.cause for step, _ in outcome.rolled_back] == ["no-relu"]
    assert "Relu" in ops and "Tanh" not in ops


def test_a_fix_that_raises_halfway_is_undone():
    class Breaking(type(WRONG)):
        def fix(self, problem, context):
            return Fix("break", lambda: (problem.node.inputs.clear(), 1 / 0))

    outcome, ops = run_fixes(RIGHT, Breaking())
    assert "ZeroDivisionError" in outcome.rolled_back[0][1]
    assert ops == ["Mul", "Relu", "Mul", "Tanh"] and outcome.comparison.status == "same"


def test_a_fix_that_never_removes_its_problem_is_undone():
    outcome, ops = run_fixes(RIGHT, rule("Relu", lambda b, x: b.Relu(x) * 1.0))
    assert [step.cause for step, _ in outcome.rolled_back] == ["no-relu"]
    assert ops == ["Mul", "Relu", "Mul", "Tanh"]


@pytest.mark.parametrize("error", [KeyError, RecursionError])
def test_a_rule_that_raises_is_our_error_and_the_others_still_run(error):
    class Raising(type(WRONG)):
        def check_node(self, node, context):
            raise error("oops")

    found = run_rules(Job(parse(MODEL, 17), Options()).load_original(), [Raising(), RIGHT])
    assert [each.rule.name for each in found] == ["internal-error", "no-neg", "no-neg"]
    assert found[0].severity == "error" and "no-relu" in found[0].problem.message


def test_a_fix_that_takes_a_round_for_each_node_is_not_cut_short(monkeypatch):
    class OneAtATime(type(RIGHT)):
        def fix(self, problem, context):
            return replace(super().fix(problem, context), whole_graph=True)

    monkeypatch.setattr("onnxdoctor.linter.fixer.MAX_ROUNDS", 1)
    outcome, ops = run_fixes(OneAtATime())
    assert "Neg" not in ops and not outcome.rolled_back


def fill_by_det(b, x, value):
    """TensorRT has no Det."""
    return b.Det(b.Reshape(b.ReduceMax(x) * 0.0 + value, [1, 1]))


UNBUILDABLE = rule("Relu", lambda b, x: b.Max(x, 0.0) * fill_by_det(b, x, 1.0))
ONE_SIZE = rule("Relu", lambda b, x: b.Max(b.Reshape(x, [1, 4]), 0.0))
NO_RULES = {"select": ["tensor-volume"]}  # so that only the build can tell


def run_builds(*rules, builds=True, model=MODEL, target="rtx", **options):
    job = Job(parse(model, 17), parse_options(target=[target], **options))
    builder = ResultBuilder(job, builds, None)
    outcome = fix_with_rollback(
        job.load_original, lambda f: f.apply_rules(rules, False), None, builder.find_rejection
    )
    assert "Neg" not in [node.op for node in outcome.fixer.context.model.graph.nodes]
    return {(step.cause, step.place): reason for step, reason in outcome.rolled_back}


def test_the_rules_alone_roll_back_a_fix_that_the_target_would_reject():
    undone = run_builds(RIGHT, UNBUILDABLE, builds=False)
    assert list(undone) == [("no-relu", "gate")]
    assert "would reject the result" in undone["no-relu", "gate"]
    assert "Det" in undone["no-relu", "gate"]


@needs_rtx
@pytest.mark.parametrize("target", ["rtx", "10.3"])
def test_a_fix_after_which_the_build_fails_is_rolled_back(target):
    undone = run_builds(RIGHT, UNBUILDABLE, target=target, **NO_RULES)
    assert list(undone) == [("no-relu", "gate")]
    assert "builds the original for x:1x4..4x4, but not" in undone["no-relu", "gate"]


@needs_rtx
@pytest.mark.parametrize(
    ("profile", "sizes"),
    [({}, "1x4..4x4"), ({"min_shapes": {"x": (1, 4)}, "max_shapes": {"x": (9, 4)}}, "1x4..9x4")],
)
def test_a_result_that_builds_at_one_size_only_is_rolled_back(profile, sizes):
    undone = run_builds(RIGHT, ONE_SIZE, **NO_RULES, **profile)
    assert f"builds the original for x:{sizes}, but not" in undone["no-relu", "gate"]


@needs_rtx
def test_nothing_is_rolled_back_where_the_original_is_rejected_too():
    model = MODEL.replace("Tanh(c)", "custom.Odd(c)")
    assert not run_builds(RIGHT, UNBUILDABLE, model=model, **NO_RULES)


@needs_rtx
def test_a_limit_that_only_the_installed_release_has_rolls_nothing_back():
    def with_nms(b, x):
        rows = b.Reshape(x, [1, -1, 4])
        kept = b.NonMaxSuppression(rows, b.Transpose(rows, perm=[0, 2, 1]), [1])
        return b.Max(x, b.Cast(b.ReduceMin(kept), to=1))

    assert not run_builds(RIGHT, rule("Relu", with_nms), target="10.3")
    assert run_builds(RIGHT, rule("Relu", with_nms), target="rtx")


def test_a_step_that_a_later_one_makes_buildable_stays():
    passing = rule("Neg", lambda b, x: x * fill_by_det(b, x, -1.0))
    mending = rule("Det", lambda b, x: b.Reshape(x, b.constant([], types.INT64)))
    harmful = rule("Tanh", lambda b, x: b.Unique(x))
    assert list(run_builds(passing, mending, harmful, builds=False)) == [("no-tanh", "squash")]
