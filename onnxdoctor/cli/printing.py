"""Printing a result in the format that was asked for. Only that format's report is imported."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Concatenate, ParamSpec

from onnxdoctor.report.terminal import Page

if TYPE_CHECKING:
    from onnxdoctor.commands.reduce import Reduction
    from onnxdoctor.commands.results import CheckResult, FixResult
    from onnxdoctor.debug.verify.results import Verification

P = ParamSpec("P")

_CHECK_REPORTS = {"json": "json", "html": "html.check", "github": "github", "sarif": "sarif"}
_FIX_REPORTS = {"json": "json", "html": "html.fix"}


def print_page(
    write: Callable[Concatenate[Page, P], None], *arguments: P.args, **more: P.kwargs
) -> None:
    import typer

    page = Page.for_stream(sys.stdout)
    write(page, *arguments, **more)
    if page.lines:
        typer.echo(str(page), color=page.colour)  # which also makes colours work on Windows


def print_check(
    results: Sequence["CheckResult"], skipped: Mapping[str, str], form: str, quiet: bool
) -> None:
    if form == "text":
        from onnxdoctor.report.text.check import write_check

        print_page(write_check, results, skipped, quiet)
        return
    report = importlib.import_module(f"onnxdoctor.report.{_CHECK_REPORTS[form]}")
    if text := report.check_report(results, skipped):
        print(text)


def print_fix(result: "FixResult", form: str) -> None:
    if form == "text":
        from onnxdoctor.report.text.fix import write_fix

        print_page(write_fix, result)
    else:
        print(importlib.import_module(f"onnxdoctor.report.{_FIX_REPORTS[form]}").fix_report(result))


def print_verify(result: "Verification", form: str) -> None:
    from onnxdoctor.report.json import plain_report
    from onnxdoctor.report.text.verify import write_verify

    if form == "html":
        from onnxdoctor.report.html.verify import verify_report

        print(verify_report(result))
    elif form == "json":
        print(plain_report(result))
    else:
        print_page(write_verify, result)


def print_reduce(result: "Reduction", form: str) -> None:
    from onnxdoctor.report.json import plain_report
    from onnxdoctor.report.text.reduce import write_reduce

    print_page(write_reduce, result) if form == "text" else print(plain_report(result))
