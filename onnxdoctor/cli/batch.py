"""Checking many files, each under its own config."""

import gc
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from onnxdoctor.commands.check import check_model, report_unreadable
from onnxdoctor.commands.check_results import CheckResult
from onnxdoctor.config.file import ConfigFinder
from onnxdoctor.config.options import Options
from onnxdoctor.config.resolve import ResolvedOptions, resolve_options
from onnxdoctor.errors import UsageError
from onnxdoctor.io import find_models

_Task = tuple[Path, ResolvedOptions]


def check_files(
    paths: Sequence[str], given: Options, build: bool, timeout: float | None
) -> tuple[list[CheckResult], list[str]]:
    """The results in order, and the files that a config excludes."""
    finder = ConfigFinder(given.config)
    jobs, excluded = [], []
    for model in find_models(paths):
        if finder.find_config(model).excludes(model):
            excluded.append(str(model))
        else:
            jobs.append((model, resolve_options(given, model, finder)))
    check = partial(_check, build=build, timeout=timeout, alone=len(jobs) == 1)
    if build or len(jobs) == 1:  # a build can take all of the GPU's memory
        return list(map(check, jobs)), excluded
    from onnxdoctor.cli.parallel import map_in_order

    return map_in_order(check, jobs, _report_crash), excluded


def _check(job: _Task, build: bool, timeout: float | None, alone: bool) -> CheckResult:
    try:
        return check_model(*job, build=build, timeout=timeout)
    except UsageError as error:  # a shape that does not suit this model may suit the others
        if alone:
            raise
        return report_unreadable(*job, f"{job[0]}: {error}")
    finally:
        if not alone:
            gc.collect(0)  # the next graph then reuses this one's memory while it is in the cache


def _report_crash(job: _Task) -> CheckResult:
    return report_unreadable(*job, f"{job[0]} crashed the process that was checking it")
