"""The options for one model: the flags, and under them the config."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from onnxdoctor.config.file import Config, ConfigFinder, Settings
from onnxdoctor.config.options import Options, parse_input_types, parse_shapes, parse_values
from onnxdoctor.core.plugins import is_library
from onnxdoctor.errors import UsageError
from onnxdoctor.linter.registry import all_rules
from onnxdoctor.targets import resolve_targets
from onnxdoctor.text import suggestion

_SHAPE_FLAGS = {
    "shapes": "--shape",
    "min_shapes": "--min-shape",
    "opt_shapes": "--opt-shape",
    "max_shapes": "--max-shape",
}
_FLAGS = {
    "target": "--target",
    **_SHAPE_FLAGS,
    "values": "--value",
    "input_types": "--input-type",
    "plugins": "--plugin",
}


def settled(given: Options, model: Path | None, finder: ConfigFinder | None = None) -> Options:
    """Raises UsageError for whatever is wrong regardless of the model."""
    if given.arguments is not None:
        return given
    given = replace(given, select=_rule_names(given.select), ignore=_rule_names(given.ignore))
    named = _inputs_named(given)
    finder = finder or ConfigFinder(given.config)
    config = finder.config_of(model)
    stored = _validated(config, model)
    trusted = finder.may_load_libraries(config)
    return replace(
        given,
        target=given.target or stored.target,
        target_reason="as asked" if given.target or not config.path else f"from {config.path.name}",
        shapes=[*_other_shapes(stored.shapes, named), *given.shapes],
        min_shapes=[*_other_shapes(stored.min_shapes, named), *given.min_shapes],
        opt_shapes=[*_other_shapes(stored.opt_shapes, named), *given.opt_shapes],
        max_shapes=[*_other_shapes(stored.max_shapes, named), *given.max_shapes],
        values=[*(v for v in stored.values if named.isdisjoint(parse_values([v]))), *given.values],
        plugins=[*(p for p in stored.plugins if trusted or not is_library(p)), *given.plugins],
        select=given.select or stored.select,
        ignore=[*(name for name in stored.ignore if name not in given.select), *given.ignore],
        severity=stored.severity,
        strict=stored.strict if given.strict is None else given.strict,
        arguments=tuple(_arguments(given)),
    )


def without_inputs(arguments: Sequence[str]) -> tuple[str, ...]:
    """The flags that still apply to a model in which `fix` has set the inputs."""
    pairs = zip(arguments[::2], arguments[1::2], strict=True)
    spent = ("--shape", "--value", "--input-type")
    return tuple(word for pair in pairs if pair[0] not in spent for word in pair)


def _arguments(given: Options) -> Iterator[str]:
    for name, flag in _FLAGS.items():
        for word in getattr(given, name):
            yield from (flag, word)
    if given.config:
        yield from ("--config", given.config)


def _validated(config: Config, model: Path | None) -> Settings:
    stored = config.for_model(model)
    try:
        _inputs_named(stored)
        _rule_names(list(stored.severity))
        return replace(stored, select=_rule_names(stored.select), ignore=_rule_names(stored.ignore))
    except UsageError as error:
        raise UsageError(f"{config.path}: {error}") from None


def _inputs_named(options: Options | Settings) -> set[str]:
    """Parses everything on the way, so that a mistake is reported once and not for every model."""
    if options.target:
        resolve_targets(options.target)
    if isinstance(options, Options):
        parse_input_types(options.input_types)
    named = set(parse_values(options.values))
    for field, flag in _SHAPE_FLAGS.items():
        named.update(parse_shapes(getattr(options, field), flag))
    return named


def _other_shapes(texts: Sequence[str], named: set[str]) -> Iterator[str]:
    """A flag that names an input sets aside all that the config says of that input."""
    for name, sizes in parse_shapes(texts, "shapes").items():
        if name not in named:
            yield f"'{name}':{'x'.join(map(str, sizes)) or 'scalar'}"


def _rule_names(words: Sequence[str]) -> tuple[str, ...]:
    names = tuple(name.strip() for word in words for name in word.split(",") if name.strip())
    known = [rule.name for rule in all_rules()] if names else []
    for name in names:
        if name not in known:
            hint = suggestion(name, known) or " `onnxdoctor rules` lists them."
            raise UsageError(f"There is no rule '{name}' to select, ignore or regrade.{hint}")
    return names
