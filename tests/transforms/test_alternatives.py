"""No rule has looked at the node that an alternative is tried at, so each must be exact on any."""

import onnx
import pytest

from onnxdoctor.commands.job import Job
from onnxdoctor.debug.search.edits import Edit, Editor, list_edits
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.runtime.compare.comparator import Comparator
from onnxdoctor.transforms.alternatives.registry import ALTERNATIVES
from tests.fixture import load_fixtures

FIXTURES = [each for each in load_fixtures("bad*") if "saved" not in each.header]
MOST = 4  # fixtures for each alternative


def load(fixture):
    return Job(onnx.parser.parse_model(fixture.text), fixture.options().update(target=["rtx"]))


@pytest.fixture(scope="module")
def places():
    """By alternative, the fixtures that onnxruntime runs and the edit there."""
    found = {}
    for fixture in FIXTURES:
        if fixture.header["fix"] == "exact" and "compare" not in fixture.header:
            context = load(fixture).load()
            edits = list_edits(context, [node.label for node in context.nodes()])
            for edit in {edit.alternative: edit for edit in edits}.values():
                found.setdefault(edit.alternative, []).append((fixture, edit))
    return found


@pytest.mark.parametrize("name", [plan.__name__ for _, plan in ALTERNATIVES])
def test_an_alternative_keeps_the_outputs(name, places):
    assert name in places, "no fixture has a node that it applies at"
    statuses = {}
    for fixture, edit in places[name][:: max(len(places[name]) // MOST, 1)]:
        job = load(fixture)
        if fixer := Editor(job.load, "test", []).apply((edit,)):
            with Comparator(job.file) as comparator:
                found = comparator.compare(job.file.with_proto(export_model(fixer.context.model)))
            statuses[f"{fixture.rule}/{fixture.path.stem}"] = found.status, found.reason
    assert [item for item in statuses.items() if item[1][0] == "different"] == []
    assert "same" in [status for status, _ in statuses.values()]


def test_an_edit_that_applies_nowhere_gives_no_model():
    job = load(FIXTURES[0])
    assert Editor(job.load, "test", []).apply((Edit("append_max", ("no such node",)),)) is None
