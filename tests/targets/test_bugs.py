"""The table of bugs. tests/test_rules.py fixes, compares and builds each row's example."""

import re

import onnx
import pytest

from onnxdoctor.analysis.patterns.expressions import compile_expression
from onnxdoctor.commands.check import check_model
from onnxdoctor.config.options import parse_options
from onnxdoctor.targets import NONE, releases
from onnxdoctor.targets.bugs import load_bugs, parse_bugs
from onnxdoctor.transforms.workarounds import WORKAROUNDS
from tests.fixture import FIXTURES, Fixture

each_bug = pytest.mark.parametrize("bug", load_bugs(), ids=lambda bug: bug.id)


def find_bugs(model, target, options=None):
    options = (options or parse_options()).update(target=[target], select=["known-bug"])
    return check_model(model, options).findings


def load_example(name):
    return Fixture(FIXTURES / "known-bug" / f"bad_{name.replace('-', '_')}.onnxtxt")


@each_bug
def test_row_is_well_formed(bug):
    names = [node.name for node in bug.pattern if not node.absent]
    assert bug.at in names and bug.effect in ("refused", "wrong")
    assert bug.effect == "refused" or not bug.certain
    assert bug.releases and bug.workaround.endswith(".")
    # A measurement has no link, nor then has what is inferred from it.
    unlinked = ("measured", "inferred") if bug.evidence[0].kind == "measured" else ()
    assert all(each.link or each.kind in unlinked for each in bug.evidence)
    own = [each for each in bug.evidence if each.releases & bug.releases]
    assert own and all(each.link or each.kind == "measured" for each in own)
    for node in bug.pattern:
        assert node.operators and all(map(onnx.defs.has, node.operators | node.through))
        assert not node.when or compile_expression(node.when)
    for workaround, *nodes in map(str.split, bug.fix):
        assert workaround in {*WORKAROUNDS, "rewrite"} and set(nodes) <= set(names)
    assert all(map(re.compile, bug.messages))


@each_bug
def test_example_is_flagged_on_the_releases_of_its_row(bug, tmp_path):
    example = load_example(bug.id)
    findings = find_bugs(example.saved(tmp_path), "all", example.options("options"))
    words = re.split(r"\{.*?\}", bug.message)
    own = [finding for finding in findings if all(part in finding.message for part in words)]
    by_severity = {
        severity: NONE.union(*(f.releases for f in own if f.severity == severity))
        for severity in ("error", "warning")
    }
    assert by_severity["error"] == (bug.releases if bug.certain else NONE)
    assert by_severity["error"] | by_severity["warning"] >= bug.releases | bug.suspected
    assert (example.header["fix"] == "exact") == bool(bug.fix)


def test_every_workaround_is_used():
    assert set(WORKAROUNDS) <= {each.split()[0] for bug in load_bugs() for each in bug.fix}


def test_a_suspected_release_is_a_warning_that_links_the_report(tmp_path):
    example = load_example("attention-inside-if")
    (finding,) = find_bugs(example.saved(tmp_path), "10.15")
    (evidence,) = finding.evidence
    assert (finding.severity, evidence.kind) == ("warning", "inferred")
    assert evidence.link.endswith("/4739") and not evidence.releases & releases("10.16")


def test_a_bug_of_rtx_is_not_inferred_where_a_report_built_the_pattern(tmp_path):
    path = load_example("cubic-resize-of-if-output").saved(tmp_path)
    assert [finding.severity for finding in find_bugs(path, "11.3")] == ["warning"]
    assert not find_bugs(path, "11.2")


def test_a_pattern_that_no_output_needs_is_harmless():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        g (float[3,5] x) => (float[3,5] y) <int64 zero = {0}, int64 one = {1}> {
            y = CumSum(x, zero)
            unused = CumSum(x, one)
        }"""
    )
    assert not find_bugs(model, "10.11")


@pytest.mark.parametrize("typo", ["sertain = true", "nodes.a.wen = 'x'"])
def test_a_misspelt_key_raises(typo):
    row = """[bug]
        nodes.a.op = "Relu"
        releases = "8.6"
        effect = "wrong"
        message = ""
        workaround = ""
    """
    assert parse_bugs(row)
    with pytest.raises(TypeError):
        parse_bugs(row + typo)
