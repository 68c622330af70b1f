"""Each kind of wrong engine that a rule knows, in a real network, without that rule."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import onnx
from onnx.parser import parse_model

from benchmarks.fusions.generator import draw
from benchmarks.search.planting import plant
from benchmarks.search.refusals import switch_off_rules
from benchmarks.zoo import catalogue
from benchmarks.zoo.pool import Job
from benchmarks.zoo.results import add_result
from benchmarks.zoo.usage import read_usage
from onnxdoctor.commands.check import check_model
from onnxdoctor.commands.fix import Validation, fix_model
from onnxdoctor.commands.verify import verify_model
from onnxdoctor.config.options import Options, parse_options
from onnxdoctor.core.profile import BOUNDS
from onnxdoctor.targets.bugs import load_bugs
from tests.fixture import Fixture, load_fixtures

GOAL = 0.8
HOST = "tv_squeezenet1_1"
# Networks that have a fault as they are exported, by its kind.
NATURAL = {
    "timm_pvt_v2_b0": "transposes_around_transformer_block",
    "hf_segformer": "transposes_around_transformer_block",
    "tv_efficientnet_b0": "grouped-conv-kernels",
    "tv_squeezenet1_1": "ceil_mode_on_dynamic_axes",
    "hf_gpt_neox_kv_dynamo": "logits_of_one_row",
}
# Graphs of `benchmarks.fusions`. The fixtures of these kinds may be too small to fail.
FUSED = {
    "0-62": "large_group_normalization",
    "0-329": "dynamic_product_inside_if",
    "0-1389": "dynamic_conv_after_if",
    "0-717": "bias_of_one_row",
    "0-877": "bias_of_one_row",
    "0-118": "added_bias_of_one_row",
    "0-168": "group_normalization_of_input",
    "0-1124": "group_normalization_before_conv",
    "0-659": "relu6_between_conv_and_scale",
    "0-852": "transposes_around_transformer_block",
    "0-1243": "transposes_around_transformer_block",
    "0-1504": "transposes_around_transformer_block",
    "0-1543": "transposes_around_transformer_block",
    "0-732": "two MatMuls, with no rule",
    "0-1377": "InstanceNormalization at inference, with no rule",
}
_HOST_SHAPE = (2, 3, 64, 64)
_GAINS = (1, 300)  # an overflow needs the second


class Planted(NamedTuple):
    name: str
    kind: str
    model: onnx.ModelProto
    options: Options
    gains: tuple[float, ...] = (1,)


def get_kind(fixture: Fixture) -> str:
    """The rule, or the row of a known bug."""
    rows = (bug.id.replace("-", "_") for bug in load_bugs() if fixture.rule == "known-bug")
    return max((row for row in rows if row in fixture.path.stem), key=len, default=fixture.rule)


def list_wrong_fixtures(target: str) -> Iterator[Fixture]:
    for fixture in load_fixtures("bad*"):
        if fixture.header["finding"].split()[1] == "wrong" and "saved" not in fixture.header:
            model = parse_model(fixture.text)
            findings = check_model(
                model, fixture.options("options").update(target=[target])
            ).findings
            is_refused = any((f.severity, f.effect) == ("error", "refused") for f in findings)
            if not is_refused and any(
                (f.rule, f.effect) == (fixture.rule, "wrong") for f in findings
            ):
                yield fixture


def list_jobs(folder: Path, target: str, seconds: float) -> Iterator[Job]:
    for name in NATURAL:
        yield Job(name, "as exported", search_export, (name, folder, target, seconds))
    for name, kind in FUSED.items():
        sample = draw(name)
        shapes = {f"{bound}_shapes": sample.profile.at(bound) for bound in BOUNDS}
        case = Planted(f"fused/{name}", kind, sample.model, parse_options(target=target, **shapes))
        yield Job(HOST, case.name, search_planted, (case, folder, seconds))
    covered = {*NATURAL.values(), *FUSED.values()}
    for fixture in list_wrong_fixtures(target):
        if {fixture.rule, fixture.path.stem.removeprefix("bad_")}.isdisjoint(covered):
            name, model = f"{fixture.rule}/{fixture.path.stem}", parse_model(fixture.text)
            options = fixture.options("options").update(target=[target])
            case = Planted(name, get_kind(fixture), model, options, _GAINS)
            yield Job(HOST, name, search_planted, (case, folder, seconds))


def _locate(name: str, folder: Path) -> Path:
    return catalogue.select(None, [name])[0].locate(folder)


def search_export(name: str, folder: Path, target: str, seconds: float) -> None:
    path = _locate(name, folder)
    options = parse_options(
        target=target,
        ignore=["known-bug", "grouped-conv-kernels"],
        **read_usage(path).to_keywords(),
    )
    result = _search(path, folder / f"{name}.fixed.onnx", options, seconds)
    add_result(folder, name, "as exported", {"fault": NATURAL[name], **result})


def search_planted(case: Planted, folder: Path, seconds: float) -> None:
    host, path = onnx.load(_locate(HOST, folder)), folder / f"{case.name.replace('/', '.')}.onnx"
    for dim, size in zip(host.graph.input[0].type.tensor_type.shape.dim, _HOST_SHAPE, strict=True):
        dim.dim_value = size
    host.graph.output[0].type.tensor_type.ClearField("shape")
    del host.graph.value_info[:]
    for gain in case.gains:
        onnx.save(plant(host, case.model, gain), path)
        options = switch_off_rules(path, case.options)
        result = _search(path, path.with_suffix(".fixed.onnx"), options, seconds)
        if result["status"] != "not wrong":
            break
    add_result(folder, HOST, case.name, {"fault": case.kind, **result})


def _search(path: Path, fixed: Path, options: Options, seconds: float) -> dict[str, object]:
    """A cure counts if a new build of the written file agrees with the original."""
    result = fix_model(path, fixed, options, validation=Validation(timeout=seconds))
    search = next((each for each in result.searches if each.cause == "wrong-engine"), None)
    if search is None:
        summary = result.engine.summary if result.engine else f"not run: {result.build.reason}"
        return {"status": "not wrong", "summary": f"not wrong: {summary}"}
    is_cured = search.status == "found"
    is_cured = is_cured and verify_model(fixed, options, reference=[path]).verdict == "pass"
    status = "cured" if is_cured else "not cured"
    changes = [f"{c.summary} ({len(c.places)})" for c in result.changes if c.cause == search.cause]
    return {
        "status": status,
        "summary": f"{status}: {'; '.join(changes) or search.status}",
        "adds_output": any("was added" in each for each in result.interface),
        "search": asdict(search),
    }
