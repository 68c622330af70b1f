"""TensorRT's messages from public bug reports, each with the cause that must come first."""

from pathlib import Path

import pytest

import onnxdoctor
from onnxdoctor.debug.logs.causes import load_catalogue
from onnxdoctor.linter.registry import list_documented_rules

TABLE = Path(__file__).with_name("messages.tsv").read_text(encoding="utf-8")
ROWS = [line.split("\t") for line in TABLE.splitlines()]


@pytest.mark.parametrize(("cause", "message"), ROWS, ids=[cause for cause, _ in ROWS])
def test_cause(cause, message):
    result = onnxdoctor.explain(message)
    assert (result.known, (result.errors or result.warnings)[0].cause) == (True, cause)


def test_no_entry_of_the_catalogue_has_the_name_of_a_rule():
    assert {cause.name for cause in load_catalogue()} & {
        rule.name for rule in list_documented_rules()
    } == set()
