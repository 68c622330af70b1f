"""The fixtures that TensorRT rejects and that have an exact fix, each without its rule."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from onnxdoctor.commands.check import check_model
from onnxdoctor.commands.fix import Validation, fix_model
from onnxdoctor.commands.job import Job
from onnxdoctor.config.options import Options
from onnxdoctor.runtime import tensorrt
from tests.fixture import Fixture, load_fixtures

GOAL = 0.7


class Outcome(NamedTuple):
    name: str
    is_cured: bool
    detail: str


def list_refused_fixtures() -> list[Fixture]:
    """Those written for TensorRT-RTX. The others describe releases that can't be run here."""
    return [
        fixture
        for fixture in load_fixtures("bad*")
        if fixture.header["fix"] == "exact" and fixture.header["finding"].split()[1] == "refused"
        if "--target" not in fixture.header.get("options", "")
    ]


def switch_off_rules(path: Path, options: Options, *own: str) -> Options:
    """With each that has a fix for the model, so that only the search can cure it."""
    found = {each.rule for each in check_model(path, options).findings if each.fixable}
    return options.update(ignore=sorted({*own, *found}))


def search_fixture(fixture: Fixture) -> Outcome | None:
    """None where the installed TensorRT builds the model as it is."""
    with tempfile.TemporaryDirectory() as folder:
        path, fixed = Path(folder, "model.onnx"), Path(folder, "fixed.onnx")
        path.write_bytes(fixture.saved(Path(folder)).read_bytes())
        options = switch_off_rules(path, fixture.options("options"), fixture.rule)
        profile = Job(path, options).profile
        result = fix_model(path, fixed, options, validation=Validation(timeout=60))
        if not result.searches and not result.build.failed:
            return None
        is_found = any(search.status == "found" for search in result.searches)
        is_built = is_found and tensorrt.build(fixed, profile, release="rtx").status == "built"
    changes = "; ".join(change.summary for change in result.changes)
    detail = changes if is_found else result.build.reason
    is_cured = is_built and result.comparison.status == "same"
    return Outcome(f"{fixture.rule}/{fixture.path.stem}", is_cured, detail)
