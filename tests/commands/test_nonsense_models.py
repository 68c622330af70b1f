import pytest
from onnx import parser

from benchmarks import fuzz_check
from onnxdoctor.commands.check import check_model
from onnxdoctor.commands.fix import Validation, fix_model
from onnxdoctor.config.options import Options, parse_options
from onnxdoctor.errors import OnnxDoctorError
from onnxdoctor.passes.pipeline import FixFlags

HEADER = '<ir_version: 8, opset_import: ["" : 17]> g (float[2, 2] x) => (float[2, 2] y)'


def test_mutated_fixtures_end_in_a_verdict_and_not_in_a_bug(tmp_path):
    # The fixtures of the structure rules alone, so that a new rule does not redraw the cases.
    folders = ("cycle", "dangling-input", "duplicate-name", "deep-nesting", "unsorted-nodes")
    originals = [path for path in fuzz_check.fixtures() if path.parent.name in folders]
    assert fuzz_check.fuzz(range(50), originals, tmp_path) == {}


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (1, "Resize <axes = 1.5> (x, x)"),  # which that opset lacks
        (23, "Attention (ghost)"),
        (21, "Cast <to = -9223372036854775808> (ghost)"),
    ],
)
def test_a_nonsense_node_ends_in_a_verdict(opset, node, tmp_path):
    header = HEADER.replace("17", str(opset)).replace("float", "float8e4m3fn", 1)  # a fix applies
    model = parser.parse_model(header + f"{{ y = {node} }}")
    assert list(fuzz_check.find_bugs(model, tmp_path / "out.onnx", seed=821)) == []


def test_a_rule_that_trips_over_a_malformed_node_names_the_node():
    model = parser.parse_model(HEADER + "{ y = Einsum <equation = 3> (x) }")
    findings = check_model(model, parse_options(target=["rtx"])).findings
    errors = [(f.rule, f.effect, f.message) for f in findings if f.severity == "error"]
    assert errors and {error[:2] for error in errors} == {("invalid-node", "other")}
    assert "'equation' is INT, not STRING" in errors[0][2]


def test_a_fix_that_trips_over_a_malformed_node_names_the_node(tmp_path):
    model, output = parser.parse_model(HEADER + "{ y = Identity () }"), tmp_path / "out.onnx"
    with pytest.raises(OnnxDoctorError, match="input 'input' is missing"):
        fix_model(
            model,
            output,
            parse_options(target=["rtx"]),
            FixFlags(fold=True),
            Validation(False, False),
        )
    assert not output.exists()


def test_a_bug_outside_the_rules_is_a_finding_too(monkeypatch):
    monkeypatch.setattr("onnxdoctor.ir.importer.infer", lambda model: 1 / 0)
    (finding,) = check_model(parser.parse_model(HEADER + "{ y = Neg (x) }"), Options()).findings
    assert (finding.rule, finding.severity) == ("internal-error", "error")
    assert "ZeroDivisionError" in finding.message and "importer.py" in finding.message


def test_an_empty_constant_with_a_huge_dimension_is_reported_cheaply():
    body = "{ c = Constant <value = float[1099511627776, 0] {}> () y = Det (c) }"
    findings = check_model(
        parser.parse_model(HEADER + body), parse_options(target=["rtx"])
    ).findings
    assert "unsupported-operator" in {finding.rule for finding in findings}
