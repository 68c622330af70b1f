"""Exit codes, the config under the flags, and what the hook relies on."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runner import CUSTOM, GOOD, MISH, run, save

pytestmark = pytest.mark.usefixtures("project")

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def config(text):
    Path("onnxdoctor.toml").write_text(text)


def verdicts(*arguments):
    models = json.loads(run("check", *arguments, "--format", "json").out)["models"]
    return [(Path(model["path"]).name, model["target"], model["verdict"]) for model in models]


def test_an_unreadable_file_does_not_stop_the_others():
    save("bad.onnx", CUSTOM), save("good.onnx", GOOD)
    assert [run("check", name).code for name in ("good.onnx", "bad.onnx")] == [0, 1]
    ran = run("check", "absent.onnx", "bad.onnx", "good.onnx", "--target", "8.6")
    assert ran.code == 2
    assert ran.out.startswith("target 8.6 (as asked)\n")
    assert "3 models: 1 fail, 1 pass, 1 unreadable" in ran.out
    assert len(run("check", "absent.onnx").out.splitlines()) == 1


def test_a_shape_that_one_model_lacks_does_not_stop_the_others():
    save("a.onnx", GOOD.replace("x", "z")), save("b.onnx", MISH)
    found = verdicts("a.onnx", "b.onnx", "--shape", "x:1x3", "--target", "10.3")
    assert [verdict for *_, verdict in found] == ["unreadable", "pass"]


def test_the_config_gives_targets_and_a_flag_overrides_them():
    save("m.onnx", MISH), save("new/m.onnx", MISH), save("old/skip.onnx", CUSTOM)
    config('target = ["8.6", "10.3"]\nexclude = "old"\n[models."new/*"]\ntarget = "rtx"')
    assert verdicts(".") == [
        ("m.onnx", "8.6", "fail"),
        ("m.onnx", "10.3", "pass"),
        ("m.onnx", "rtx", "pass"),
    ]
    assert verdicts("m.onnx", "--target", "10.0") == [("m.onnx", "10.0", "pass")]
    assert "(from onnxdoctor.toml)" in run("check", "m.onnx").out.splitlines()[0]
    assert run("check", "old/skip.onnx")[:2] == (
        0,
        f"skipped: {Path('old/skip.onnx')}: the config excludes it\n",
    )


def test_rules_are_selected_ignored_and_regraded():
    save("m.onnx", CUSTOM)
    assert run("check", "m.onnx", "--ignore", "missing-plugin").code == 0
    assert run("check", "m.onnx", "--select", "cycle,dangling-input").code == 0
    config('ignore = ["missing-plugin"]')
    assert run("check", "m.onnx").code == 0
    assert run("check", "m.onnx", "--select", "missing-plugin").code == 1
    config('severity = { missing-plugin = "warning" }')
    assert [run("check", "m.onnx", *flag).code for flag in ([], ["--strict"])] == [0, 1]
    config('strict = true\nseverity = { missing-plugin = "warning" }')
    assert [run("check", "m.onnx", *flag).code for flag in ([], ["--no-strict"])] == [1, 0]
    config('plugins = ["Blur"]\ntarget = "10.3"')
    assert run("check", "m.onnx").code == 0


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('ignore = "mising-plugin"', "Did you mean 'missing-plugin'?"),
        ('severity = { cyle = "note" }', "Did you mean 'cycle'?"),
        ('target = "jetpak-6.2"', "Did you mean 'jetpack-6.2'?"),
        ('shapes = "1x3"', "takes NAME:SIZES"),
    ],
)
def test_a_mistake_in_the_config_names_the_file(text, complaint):
    config(text)
    ran = run("check", save("m.onnx", GOOD))
    assert (ran.code, ran.out, len(ran.err.splitlines())) == (2, "", 1)
    assert "onnxdoctor.toml" in ran.err
    assert complaint in ran.err


def test_fix_follows_the_config_and_gives_one_model_for_all_its_targets():
    save("m.onnx", MISH)
    config('target = ["8.6", "10.3"]\n[models."*.onnx"]\nshapes = { x = [4, 3] }')
    ran = run("fix", "m.onnx", "-o", "out.onnx", "--no-verify")
    assert (ran.code, "'x' to [4,3]" in ran.out) == (0, True)
    assert [verdict for *_, verdict in verdicts("out.onnx")] == ["pass", "pass"]
    assert (
        "'x' to [2,3]"
        in run("fix", "m.onnx", "-o", "o.onnx", "--no-verify", "--shape", "x:2x3").out
    )
    ran = run("fix", "m.onnx", "-o", "o.onnx", "--no-verify", "--ignore", "unsupported-operator")
    assert "Mish" not in ran.out


def test_quiet_says_only_what_stops_or_is_skipped():
    save("bad.onnx", CUSTOM), save("good.onnx", GOOD)
    Path("pointer.onnx").write_text(POINTER)
    assert run("check", "-q", "good.onnx") == (0, "", "")
    assert "good.onnx" not in run("check", "-q", "good.onnx", "bad.onnx").out
    assert run("check", "pointer.onnx").code == 2
    ran = run("check", "-q", "--skip-lfs-pointers", "pointer.onnx", "good.onnx")
    assert ran.code == 0
    assert ran.out.startswith("skipped: pointer.onnx is a Git LFS pointer")
    report = json.loads(run("check", "--skip-lfs-pointers", "pointer.onnx", "--format", "json").out)
    assert (report["models"], report["skipped"][0]["path"]) == ([], "pointer.onnx")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ch", ["check"]),
        ("check --target jetpack-6.", ["jetpack-6.0", "jetpack-6.1", "jetpack-6.2"]),
        ("check --format s", ["sarif"]),
        ("explain dangl", ["dangling-input"]),
    ],
)
def test_shell_completion(typed, offered, monkeypatch):
    monkeypatch.setenv("_ONNXDOCTOR_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"onnxdoctor {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    ran = subprocess.run([sys.executable, "-m", "onnxdoctor"], capture_output=True, text=True)
    assert ran.stdout.split() == offered
