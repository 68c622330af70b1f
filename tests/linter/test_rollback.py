"""Rules with deliberately bad fixes, compared in the real onnxruntime."""

from dataclasses import replace

import pytest

from onnxdoctor.commands.job import Job
from onnxdoctor.config.options import Options, parse_options
from onnxdoctor.core.rule import Fix, Problem, Rule
from onnxdoctor.linter.checker import run_rules
from onnxdoctor.linter.rollback import fix_with_rollback
from onnxdoctor.runtime.compare.comparator import Comparator
from onnxdoctor.transforms.replacement import plan_replacement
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
