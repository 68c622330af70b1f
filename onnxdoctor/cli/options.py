"""The flags that several commands take."""

import enum
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from onnxdoctor.config.options import Options


class Format(enum.StrEnum):
    TEXT = "text"
    JSON = "json"


class PageFormat(enum.StrEnum):
    TEXT = "text"
    JSON = "json"
    HTML = "html"


class CheckFormat(enum.StrEnum):
    TEXT = "text"
    JSON = "json"
    HTML = "html"
    GITHUB = "github"
    SARIF = "sarif"


def _repeatable(flag: str, metavar: str, explanation: str, **more: Any) -> Any:
    return typer.Option(flag, metavar=metavar, help=explanation, show_default=False, **more)


def _complete_target(incomplete: str) -> list[str]:
    from onnxdoctor.targets import target_names

    return [name for name in target_names() if name.startswith(incomplete)]


def complete_rule(incomplete: str) -> list[str]:
    from onnxdoctor.linter.registry import all_rules

    return [rule.name for rule in all_rules() if rule.name.startswith(incomplete)]


Words = list[str] | None

Target = Annotated[
    Words,
    _repeatable(
        "--target",
        "RELEASE",
        "A TensorRT release (8.6, 10.3, rtx), a JetPack (jetpack-6.2) or all. "
        "Default: the config's, else the one installed, else the newest.",
        autocompletion=_complete_target,
    ),
]
Shape = Annotated[
    Words, _repeatable("--shape", "NAME:SIZES", "Make an input static: input:1x3x224x224.")
]
MinShape = Annotated[Words, _repeatable("--min-shape", "NAME:SIZES", "The profile's minimum.")]
OptShape = Annotated[
    Words, _repeatable("--opt-shape", "NAME:SIZES", "The profile's optimum; alone, all three.")
]
MaxShape = Annotated[Words, _repeatable("--max-shape", "NAME:SIZES", "The profile's maximum.")]
Value = Annotated[
    Words, _repeatable("--value", "NAME=VALUE", "Turn an input into a constant: sr=16000.")
]
InputType = Annotated[
    Words, _repeatable("--input-type", "NAME:TYPE", "Change an input's type: image:float32.")
]
Plugin = Annotated[
    Words,
    _repeatable(
        "--plugin", "NAME|LIBRARY", "A plugin that you have, or a library to load them from."
    ),
]
Select = Annotated[
    Words, _repeatable("--select", "RULE", "Run only these rules.", autocompletion=complete_rule)
]
Ignore = Annotated[
    Words, _repeatable("--ignore", "RULE", "Leave these rules out.", autocompletion=complete_rule)
]
Config = Annotated[
    str | None, typer.Option(metavar="PATH", help="A config file, in place of the nearest one.")
]
Inputs = Annotated[
    Words, _repeatable("--inputs", "FEED.npz", "Your own inputs, in place of generated ones.")
]
Timeout = Annotated[
    float | None,
    typer.Option(min=0.001, metavar="SECONDS", help="How long TensorRT may take. Default: 600."),
]
_FORMAT = typer.Option("--format", help="The form of the report.")
OutputFormat = Annotated[Format, _FORMAT]
OutputPageFormat = Annotated[PageFormat, _FORMAT]
OutputCheckFormat = Annotated[CheckFormat, _FORMAT]


def model_options(context: typer.Context) -> "Options":
    """The flags about the model, of those that the running command declares."""
    from onnxdoctor.config.options import OPTIONS, parse_options

    given = {f"--{name.replace('_', '-')}": value for name, value in context.params.items()}
    return parse_options(**{name: given.get(option["flag"]) for name, option in OPTIONS.items()})
