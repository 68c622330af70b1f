import json
from pathlib import Path

import pytest

from onnxdoctor.rules.plugins.unsupported_operator import UnsupportedOperator
from tests.runner import MISH, run, save


@pytest.mark.parametrize(
    ("flags", "config", "is_on"),
    [
        ("", "", False),
        ("--select unsupported-operator", "", True),
        ("", 'severity = { unsupported-operator = "error" }', True),
        ("--ignore unsupported-operator", 'severity = { unsupported-operator = "error" }', False),
    ],
)
def test_a_rule_that_is_off_by_default(flags, config, is_on, project, monkeypatch):
    """It neither reports nor changes a model unasked."""
    monkeypatch.setattr(UnsupportedOperator, "default_enabled", False)
    Path("onnxdoctor.toml").write_text(config)
    arguments = [save("m.onnx", MISH), "--target", "8.6", *flags.split(), "--format", "json"]
    assert run("check", *arguments).code == is_on
    changes = json.loads(run("fix", *arguments, "-o", "out.onnx", "--no-verify").out)["changes"]
    assert ("unsupported-operator" in [change["cause"] for change in changes]) == is_on
    assert "Off by default" in run("explain", "unsupported-operator").out
