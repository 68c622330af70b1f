"""The keyword arguments of the public functions, turned into the words that the flags take."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from onnxdoctor.config.options import Options
from onnxdoctor.errors import UsageError
from onnxdoctor.text import suggestion

PathLike = str | os.PathLike[str]
Words = str | Sequence[str]
Shapes = Mapping[str, Sequence[int] | str] | Words


class Keywords(TypedDict, total=False):
    """Each is the flag of the same name, and overrides the config file as that does."""

    target: Words
    shapes: Shapes
    min_shapes: Shapes
    opt_shapes: Shapes
    max_shapes: Shapes
    values: Mapping[str, float | Sequence[float]] | Words
    input_types: Mapping[str, str] | Words
    plugins: PathLike | Sequence[PathLike]
    select: Words
    ignore: Words
    config: PathLike


def options_of(keywords: Mapping[str, Any]) -> Options:
    given: dict[str, Any] = {}
    for key, value in keywords.items():
        if key not in Keywords.__annotations__:
            hint = suggestion(key, Keywords.__annotations__)
            raise TypeError(f"unexpected keyword argument '{key}'.{hint}")
        if value is None:
            continue
        if key == "config":
            given[key] = os.fspath(value)
        elif isinstance(value, Mapping):
            given[key] = [_word(key, name, entry) for name, entry in value.items()]
        else:
            given[key] = [_text(key, word) for word in several(value)]
    return Options(**given)


def several(value: Any) -> list[Any]:
    """One item stands for a list of one."""
    many = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    return list(value) if many else [value]


def _text(key: str, word: object) -> str:
    if not isinstance(word, str | os.PathLike):  # the number 10.10 would be the release 10.1
        raise UsageError(f"{key} takes strings, not {word!r}.")
    return os.fspath(word)


def _word(key: str, name: str, entry: Any) -> str:
    parts = [str(part) for part in several(entry.tolist() if hasattr(entry, "tolist") else entry)]
    if key == "values":
        return f"'{name}'={','.join(parts)}"
    return f"'{name}':{'x'.join(parts) or 'scalar'}"
