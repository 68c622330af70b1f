import shlex

import pytest

from onnxdoctor.report import escaping
from onnxdoctor.report.html.markup import escape_html


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/layer1/Conv_output_0", "/layer1/Conv_output_0"),
        ("输入 é", "输入 é"),
        ("\x1b[2Jgone", "\\x1b[2Jgone"),
        ("a\nb\rc", "a\\nb\\rc"),
        ("\x9b31m", "\\x9b31m"),
        ("ab\u202ecd\u2028", "ab\\u202ecd\\u2028"),
        (b"caf\xe9".decode("utf-8", "surrogateescape"), "caf\\xe9"),
        ("x ##[error]y", "x ##\\[error]y"),
    ],
)
def test_printable(text, shown):
    assert escaping.make_printable(text) == shown
    assert escaping.make_printable(shown) == shown


def test_html_text_closes_no_tag_or_attribute():
    assert escape_html('"><b>&') == "&quot;&gt;&lt;b&gt;&amp;"


def test_annotations_stay_on_one_line():
    assert escaping.escape_annotation(["50%\n::error::x", "b"]) == "50%25\\n::error::x%0Ab"
    assert escaping.escape_annotation_property("a:0,b") == "a%3A0%2Cb"


def test_posix_command_splits_back_into_its_arguments():
    arguments = ["onnxdoctor", "my model.onnx", "'input:0':1x3", "$(date); `date`", ""]
    assert shlex.split(escaping.format_command_line(arguments, windows=False)) == arguments


def test_windows_command_quotes_and_expands_nothing():
    arguments = ["fix", r"C:\m.onnx", "my dir\\", "a,b", '"&$x%y%']
    assert escaping.format_command_line(arguments, windows=True) == (
        r'fix C:\m.onnx "my dir\\" "a,b" "\u0022&\u0024x\u0025y\u0025"'
    )
