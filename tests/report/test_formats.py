import json
import pkgutil
from pathlib import Path

import pytest

from onnxdoctor.report.formats import FORMATS
from tests.runner import MISH, run, save

pytestmark = pytest.mark.usefixtures("project")


@pytest.mark.parametrize("report", FORMATS)
def test_a_command_offers_the_formats_of_the_table(report):
    for name in FORMATS[report].values():
        assert callable(pkgutil.resolve_name(f"onnxdoctor.report.{name}"))
    usage = run("explain" if report == "rule" else report, "--help").out
    assert "|".join(FORMATS[report]) in usage


def test_a_rules_page_has_ruffs_headings_and_its_fixtures():
    page = run("explain", "topk-limit").out
    headings = [line for line in page.splitlines()[1:] if line and not line.startswith(" ")]
    assert headings[:5] == [
        "What it does",
        "Why is this bad?",
        "Example",
        "Workaround",
        "Fix safety",
    ]
    assert "# finding:" not in page

    example = page.partition("Example\n")[2].partition("Workaround")[0]
    for text, code in zip(example.split("Use instead:"), (1, 0), strict=True):
        Path("example.onnxtxt").write_text(text)
        assert (
            run("check", "example.onnxtxt", "--select", "topk-limit", "--target", "rtx").code
            == code
        )


def test_a_sarif_fingerprint_does_not_depend_on_the_message():
    def read_result(graph):
        ran = run("check", save("m.onnx", graph), "--target", "8.6", "--format", "sarif")
        return json.loads(ran.out)["runs"][0]["results"][0]

    mish, other = read_result(MISH), read_result(MISH.replace("Mish(a)", "Det(a)"))
    assert mish["message"] != other["message"]
    assert mish["partialFingerprints"] == other["partialFingerprints"]
