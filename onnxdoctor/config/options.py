"""The options that commands share, as typed, and what they mean."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from onnxdoctor.core.profile import Profile, Sizes
from onnxdoctor.errors import UsageError
from onnxdoctor.text import suggestion

_QUOTES = "'\"\u2018\u2019\u201c\u201d"
_TIMES = r"(?:\s*[xX\u00d7*,]\s*|\s+)"
# trtexec splits at the last colon, so a name may hold colons; commas part both inputs and sizes.
_SHAPE = re.compile(
    rf"""\s*(?P<name>.+?)\s*[:=]\s*[{_QUOTES}]?[\[(]?\s*
    (?P<sizes>scalar|-?\d{{1,30}}(?:{_TIMES}-?\d{{1,30}})*)
    \s*,?\s*[\])]?[{_QUOTES}]?\s*(?:[,;]|$)""",
    re.VERBOSE | re.DOTALL,
)
_TYPE_WORDS = {
    "FLOAT32": "FLOAT",
    "FP32": "FLOAT",
    "FP16": "FLOAT16",
    "HALF": "FLOAT16",
    "BF16": "BFLOAT16",
    "FLOAT64": "DOUBLE",
    "FP64": "DOUBLE",
}

Number = bool | int | float


@dataclass(frozen=True)
class Options:
    target: Sequence[str] = ()
    shapes: Sequence[str] = ()  # "input:1x3x224x224"
    min_shapes: Sequence[str] = ()
    opt_shapes: Sequence[str] = ()
    max_shapes: Sequence[str] = ()
    values: Sequence[str] = ()  # "sr=16000"
    input_types: Sequence[str] = ()  # "image:float32"
    plugins: Sequence[str] = ()
    select: Sequence[str] = ()  # the only rules to run; all if empty
    ignore: Sequence[str] = ()
    strict: bool | None = None
    config: str | None = None  # a file to use in place of the nearest
    # The rest is filled in by `api.settling`.
    severity: Mapping[str, str] = field(default_factory=dict)
    target_reason: str = "as asked"
    arguments: tuple[str, ...] | None = None  # the flags that the user gave; None until settled

    @property
    def static_sizes(self) -> Sizes:
        return parse_shapes(self.shapes, "--shape")

    @property
    def profile(self) -> Profile:
        return Profile(
            parse_shapes(self.min_shapes, "--min-shape"),
            parse_shapes(self.opt_shapes, "--opt-shape"),
            parse_shapes(self.max_shapes, "--max-shape"),
        )


def parse_shapes(texts: Sequence[str], flag: str) -> Sizes:
    shapes: dict[str, tuple[int, ...]] = {}
    for text in texts:
        for name, sizes in _shapes_in(text, flag):
            if any(size < 0 for size in sizes) and flag == "--shape":
                raise UsageError(
                    f"--shape makes '{name}' static, so it takes no -1. To keep an axis dynamic, "
                    "give --min-shape, --opt-shape and --max-shape."
                )
            if any(abs(size) >= 2**63 for size in sizes):
                raise UsageError(f"{flag}: a size of '{name}' is too large.")
            if shapes.setdefault(name, sizes) != sizes:
                raise UsageError(f"{flag} gives '{name}' two different shapes.")
    return shapes


def _shapes_in(text: str, flag: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    rest = _unquoted(text)
    while True:
        if not (match := _SHAPE.match(rest)):
            raise UsageError(f"{flag} takes NAME:SIZES, as in input:1x3x224x224, not {text!r}.")
        sizes = [] if match["sizes"] == "scalar" else re.split(_TIMES, match["sizes"])
        yield _unquoted(match["name"]), tuple(map(int, sizes))
        if not (rest := rest[match.end() :]):
            return


def parse_values(texts: Sequence[str]) -> dict[str, Number | list[Number]]:
    values: dict[str, Number | list[Number]] = {}
    for text in texts:
        name, _, written = _unquoted(text).rpartition("=")
        try:
            numbers = [_number(word) for word in _unquoted(written).strip("[]()").split(",")]
        except ValueError:
            numbers = []
        if not name or not numbers:
            raise UsageError(
                f"--value takes NAME=NUMBER, as in sr=16000 or size=640,480, not {text!r}."
            )
        values[_unquoted(name)] = numbers if len(numbers) > 1 else numbers[0]
    return values


def parse_input_types(texts: Sequence[str]) -> dict[str, int]:
    from onnxdoctor.ir import types

    numeric = types.FLOATS | types.INTEGERS | {types.BOOL}
    known = {name: number for name, number in types.BY_NAME.items() if number in numeric}
    known |= {word: known[name] for word, name in _TYPE_WORDS.items()}
    chosen = {}
    for text in texts:
        if not (match := re.fullmatch(r"(.+)[:=]\s*(\w+)", _unquoted(text), re.DOTALL)):
            raise UsageError(f"--input-type takes NAME:TYPE, as in image:float32, not {text!r}.")
        if match[2].upper() not in known:
            hint = suggestion(match[2], map(str.lower, known))
            raise UsageError(f"--input-type: '{match[2]}' is no numeric type.{hint}")
        chosen[_unquoted(match[1])] = known[match[2].upper()]
    return chosen


def _number(word: str) -> Number:
    word = word.strip().lower()
    if word in ("true", "false"):
        return word == "true"
    return int(word) if re.fullmatch(r"[+-]?\d{1,19}", word) else float(word)


def _unquoted(text: str) -> str:
    """Windows' shells pass quotes on, and text from a file brings a BOM or a CR along."""
    text = text.strip("\ufeff \t\r\n")
    quoted = len(text) > 1 and text[0] in _QUOTES and text[-1] in _QUOTES
    return text[1:-1] if quoted else text
