"""The zoo's catalogue, its jobs and its scoring, without any exporter."""

import math
import os
import time
from pathlib import Path

import pytest

from benchmarks.zoo.catalogue import SETS, select
from benchmarks.zoo.pool import Job, Pool
from benchmarks.zoo.report import write_report
from benchmarks.zoo.results import Results, add_result, read_results
from benchmarks.zoo.scoring import Score, judge_goals

EXPORTS = select()
ERROR = {"rule": "a-rule", "effect": "refused", "node": "a-node", "message": "a | b"}


def make_perfect_results() -> Results:
    results: Results = {}
    for export in EXPORTS:
        for variant in export.variants:
            results[export.name, variant] = {
                "onnxruntime": "",
                "has_references": False,
                "prediction": [],
                "original": {"status": "built"},
                "build": {"status": "built"},
                "engine": {"verdict": "pass"},
            }
            results[export.name, f"time {variant}"] = {"milliseconds": 2.0}
        results[export.name, "time onnxruntime"] = {"milliseconds": 10.0}
    return results


def list_missed_goals(results: Results) -> list[str]:
    missed = [goal for goal, met, _ in judge_goals([Score(e, results) for e in EXPORTS]) if not met]
    assert write_report(EXPORTS, results)[1] == (not missed)
    return missed


def test_the_catalogue_is_broad() -> None:
    assert len({export.name for export in EXPORTS}) == len(EXPORTS) >= 104
    assert len({export.architecture for export in EXPORTS}) >= 64
    assert sum(export.is_detector for export in EXPORTS) == 9
    for exports in SETS.values():
        assert {each.exporter for each in exports} == {
            "torchscript",
            "dynamo",
            "tf2onnx",
            "optimum",
        }


def test_a_quarter_is_held_out_with_architectures_of_its_own() -> None:
    seen, held_out = ({each.architecture for each in exports} for exports in SETS.values())
    assert not seen & held_out
    assert 4 * len(SETS["held-out"]) >= len(EXPORTS)


def test_every_recipe_exists() -> None:
    folder = Path(__file__).parents[2] / "benchmarks" / "zoo" / "exporters"
    for export in EXPORTS:
        module, function = export.recipe.split(".")
        assert f"def {function}(" in (folder / f"{module}.py").read_text(encoding="utf-8")
        export.find_missing_package()


def test_goals_are_met_by_perfect_results_and_not_by_none() -> None:
    assert not list_missed_goals(make_perfect_results())
    assert list_missed_goals({})


@pytest.mark.parametrize(
    ("name", "job", "change", "goal"),
    [
        ("keras_unet", "exact", {"prediction": [ERROR]}, "false error"),
        ("keras_unet", "exact", {"engine": {"verdict": "unverified"}}, "name their node"),
        ("tv_fcos", "exact", {"engine": {"verdict": "fail", "nodes": ["a"]}}, "detector is right"),
        ("tv_fcos", "static", {"engine": {"verdict": "fail"}}, "tail"),
        ("tv_fcos", "time static", {"milliseconds": 3.1}, "tail"),
        ("tv_maskrcnn", "time onnxruntime", {"milliseconds": 9.9}, "as fast"),
    ],
)
def test_each_goal_can_be_missed_alone(name: str, job: str, change: dict, goal: str) -> None:
    results = make_perfect_results()
    results[name, job] |= change
    (missed,) = list_missed_goals(results)
    assert goal in missed


def test_three_in_a_hundred_may_be_wrong() -> None:
    results, allowed = make_perfect_results(), math.floor(0.03 * len(EXPORTS))
    for count, export in enumerate(EXPORTS[-allowed - 1 :], 1):
        results[export.name, "exact"] |= {"engine": {}, "fix": {"errors": [ERROR]}}
        assert bool(list_missed_goals(results)) == (count > allowed)


def test_a_failed_export_is_shown() -> None:
    results = make_perfect_results()
    del results["keras_unet", "exact"]
    results["keras_unet", "export"] = {"error": "a | b"}
    text, is_met = write_report(EXPORTS, results)
    assert "| keras_unet |  | the export failed: a \\| b |" in text
    assert not is_met


def test_saved_outputs_stand_in_for_onnxruntime() -> None:
    results, export = make_perfect_results(), EXPORTS[0]
    results[export.name, "exact"]["onnxruntime"] = "fails at max"
    assert not Score(export, results).is_counted
    results[export.name, "exact"]["has_references"] = True
    assert Score(export, results).is_counted


def test_a_crash_ends_only_the_jobs_of_its_export(tmp_path: Path) -> None:
    jobs = [
        Job("a", "export", os._exit, (1,)),
        Job("a", "exact", int, ()),
        Job("b", "export", int, ()),
        Job("b", "exact", add_result, (tmp_path, "b", "exact", {"summary": "pass"})),
    ]
    Pool(tmp_path, jobs, time.monotonic() + 120, 60).run(2)
    results = read_results(tmp_path)
    assert "crashed" in results["a", "export"]["error"]
    assert ("a", "exact") not in results
    assert results["b", "exact"]["summary"] == "pass"
    assert results["b", "exact"]["done"]
