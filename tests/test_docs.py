"""The manual says what the program does."""

import re
import runpy
from pathlib import Path

import pytest
import typer

from onnxdoctor.cli import make_app
from onnxdoctor.config.file import load
from onnxdoctor.config.options import Options
from onnxdoctor.config.resolve import resolve_options
from onnxdoctor.core.context import Context
from onnxdoctor.io import read
from onnxdoctor.ir.importer import import_model
from scripts import rule_reference
from tests.runner import MISH, ROOT, model, save

DOCS = ROOT / "docs"


def examples(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_rule_reference_is_current():
    current = rule_reference.PAGE.read_text(encoding="utf-8") == rule_reference.format_page()
    assert current, "run `python -m scripts.rule_reference`"


def test_every_command_and_flag_is_in_the_manual():
    text = (DOCS / "commands.md").read_text(encoding="utf-8")
    commands = typer.main.get_command(make_app()).commands
    words = {f"onnxdoctor {name}" for name in commands}
    words |= {
        max(p.opts, key=len) for c in commands.values() for p in c.params if p.opts[0][0] == "-"
    }
    assert [word for word in sorted(words) if not re.search(rf"{word}(?![\w-])", text)] == []


@pytest.mark.parametrize("page", [ROOT / "README.md", *DOCS.rglob("*.md")], ids=lambda p: p.name)
def test_links_lead_to_pages_and_headings(page):
    links = re.findall(r"\]\(([\w./-]+\.md)?(?:#([\w-]+))?\)", page.read_text(encoding="utf-8"))
    for name, anchor in links:
        text = (page.parent / name if name else page).read_text(encoding="utf-8")
        headings = re.findall(r"(?m)^#+ (.*)", text.lower())
        anchors = {re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings}
        assert not anchor or anchor in anchors, name


def test_the_config_example(project):
    Path("onnxdoctor.toml").write_text(examples("config.md", "toml")[0])
    assert load(Path("onnxdoctor.toml")).excludes(Path("experiments/m.onnx"))
    assert resolve_options(Options(), Path("detectors/m.onnx")).profile.max == {
        "images": (8, 3, 640, 640)
    }
    assert resolve_options(Options(), Path("vad.onnx")).shapes == {"input:0": (1, 576)}


def test_the_python_examples(project, capsys):
    save("model.onnx", MISH)
    for index, source in enumerate(examples("python.md", "python")):
        Path(f"example_{index}.py").write_text(source)
    runpy.run_path("example_0.py")
    assert "error unsupported-operator mish" in capsys.readouterr().out
    loop = """g (int64 n, float[1] x) => (float[1] y) { y = Loop(n, "", x) <body =
        b (int64 i, bool c, float[1] a) => (bool d, float[1] z) { d = Identity(c) z = Abs(a) }> }"""
    rule = runpy.run_path("example_1.py")["SlowLoop"]()
    [problem] = rule.check(Context(import_model(read(model(loop)))))
    assert problem.message == "Loop has 2 nodes in its body, which is slow"
