"""The commands: parse arguments, call the API, pick a report. Each imports what it needs, late."""

import io
import sys
from typing import Annotated

import typer

from onnxdoctor.cli import check, env, explain, fix, reduce, rules, trtexec, verify
from onnxdoctor.cli.startup import tune_process
from onnxdoctor.errors import OnnxDoctorError, describe_bug
from onnxdoctor.report.escaping import make_printable

app = typer.Typer(
    help="Make an ONNX model build in TensorRT with the same outputs, or learn why it can't.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(check.check)
app.command()(fix.fix)
app.command()(verify.verify)
app.command()(reduce.reduce)
app.command()(trtexec.trtexec)
app.command()(rules.rules)
app.command()(explain.explain)
app.command()(env.env)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        found = next(iter(metadata.distributions(name="onnxdoctor")), None)
        print("onnxdoctor", found.version if found else "(not installed as a package)")
        raise typer.Exit


@app.callback()
def _shared_flags(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    tune_process()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a legacy console can't show every name
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="onnxdoctor")
    except OnnxDoctorError as error:
        print(f"error: {make_printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except Exception as error:
        bug = f"a bug in onnxdoctor; please report it: {describe_bug(error)}"
        cause = "out of memory" if isinstance(error, MemoryError) else bug
        print(f"error: {make_printable(cause)}", file=sys.stderr)
        sys.exit(2)
