from pathlib import Path

import pytest

from onnxdoctor.config.file import ConfigFinder, load
from onnxdoctor.config.options import Options
from onnxdoctor.config.resolve import resolve_options
from onnxdoctor.errors import UsageError

pytestmark = pytest.mark.usefixtures("project")


def write(name, text, encoding="utf-8"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def settings(model, chosen=None):
    return ConfigFinder(chosen).find_config(Path(model)).parse_options(Path(model))


def test_the_nearest_config_above_the_model_wins():
    write("pyproject.toml", '[tool.onnxdoctor]\ntarget = "8.6"')
    write("jetson/onnxdoctor.toml", 'target = ["7.1", "8.2"]')
    write("other/pyproject.toml", '[project]\ndependencies = ["onnxdoctor"]')
    write("broken/pyproject.toml", "not [ toml")
    assert settings("jetson/deep/m.onnx").target == ("7.1", "8.2")
    assert settings("other/m.onnx").target == settings("broken/m.onnx").target == ("8.6",)
    assert settings("jetson/../m.onnx").target == ("8.6",)
    assert settings("jetson/m.onnx", chosen="pyproject.toml").target == ("8.6",)


def test_a_model_outside_any_project_gets_the_current_one():
    assert settings("../m.onnx").target == ()
    write("onnxdoctor.toml", 'target = "8.6"')
    write("pyproject.toml", '[tool.onnxdoctor]\ntarget = "7.0"')
    assert settings("../m.onnx").target == ("8.6",)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_written_on_windows(encoding):
    write("pyproject.toml", '[tool.onnxdoctor]\r\ntarget = "8.6"\r\nstrict = true\r\n', encoding)
    assert (settings("m.onnx").target, settings("m.onnx").strict) == (("8.6",), True)


def test_model_tables_override_shapes_and_add_ignores():
    write(
        "onnxdoctor.toml",
        """
        ignore = ["a"]
        severity = { c = "note" }
        [models."vision/*.onnx"]
        ignore = ["b"]
        shapes = { "input:0" = [1, 3, 8, 8], mask = "1x8" }
        [models."big.onnx"]
        shapes = "input:0:2x3x8x8"
        values = { sr = 16000, flag = true }
        severity = { d = "error" }
        """,
    )
    assert settings("vision/m.onnx").shapes == {"input:0": (1, 3, 8, 8), "mask": (1, 8)}
    big = settings("vision/big.onnx")
    assert (big.shapes, big.values) == ({"input:0": (2, 3, 8, 8)}, {"sr": 16000, "flag": True})
    assert (big.ignore, big.severity) == (("a", "b"), {"c": "note", "d": "error"})
    assert settings("m.onnx").ignore == ("a",)


@pytest.mark.parametrize(
    ("glob", "model", "matches"),
    [
        ("*.onnx", "a/b/m.onnx", True),
        ("a/*.onnx", "a/b/m.onnx", False),
        ("a/**/*.onnx", "a/m.onnx", True),
        ("a/**/*.onnx", "a/b/c/m.onnx", True),
        ("./m.onnx", "a/m.onnx", False),
        ("old/", "a/old/m.onnx", True),
        ("old", "older/m.onnx", False),
        ("m [v?].onnx", "m [v2].onnx", True),
    ],
)
def test_globs(glob, model, matches):
    config = load(write("onnxdoctor.toml", f"exclude = ['{glob}']"))
    assert config.excludes(Path(model)) is matches


def test_only_the_users_own_config_may_name_libraries():
    write("download/onnxdoctor.toml", 'plugins = ["MyOp", "libop.so"]')
    write("onnxdoctor.toml", "")
    finder = ConfigFinder()
    downloaded = finder.find_config(Path("download/m.onnx"))
    assert downloaded.parse_options(None).plugins == (
        "MyOp",
        str(Path("download/libop.so").absolute()),
    )
    assert not finder.may_load_libraries(downloaded)
    assert finder.may_load_libraries(finder.find_config(Path("m.onnx")))
    chosen = ConfigFinder("download/onnxdoctor.toml")
    assert chosen.may_load_libraries(chosen.find_config(None))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('targets = "8.6"', "Unknown key 'targets'. Did you mean 'target'?"),
        ("[models.'*']\nmin_shapes = 'x:1'", "Did you mean 'min-shapes'?"),
        ("zzz = 1", "The keys are target, shapes"),
        ("target = 10.10", "Put the number in quotes"),
        ("ignore = [1]", "ignore takes strings, not 1."),
        ('strict = "yes"', "strict must be true or false"),
        ('severity = { a = "warn" }', "Did you mean 'warning'?"),
        ("models = 3", "models must be a table"),
        ("[models.net.onnx]\nignore = []", '[models."net.onnx"]'),
        ("shapes = { input.1 = [1] }", '"input.1"'),
        ("target = ", "is not valid TOML"),
    ],
)
def test_mistakes_get_one_line(text, complaint):
    write("onnxdoctor.toml", text)
    with pytest.raises(UsageError) as raised:
        resolve_options(Options(), Path("m.onnx"))
    assert "onnxdoctor.toml" in str(raised.value)
    assert complaint in str(raised.value)


def test_a_wrong_shape_stops_only_the_models_that_it_is_for():
    write("onnxdoctor.toml", "[models.'old.onnx']\nshapes = 'x'")
    assert resolve_options(Options(), Path("new.onnx")).shapes == {}
    with pytest.raises(UsageError, match="shapes takes NAME:SIZES"):
        resolve_options(Options(), Path("old.onnx"))


def test_a_chosen_file_must_exist():
    with pytest.raises(UsageError, match=r"absent\.toml: No such file"):
        ConfigFinder("absent.toml")
