"""From the bytes of a log to its lines, without what loggers and terminals wrap them in."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

Level = Literal["error", "warning", "info"]

_LONGEST_LINE = 4000  # the gist is at the start, and patterns must stay quick
_SHORTEST_WRAPPED = 50
_TERMINAL_CODES = re.compile(
    r"(?:\x1b|\^\[|\\x1b|\\033|\\u001b|\u241b)\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)"
)
_WRAPPING = re.compile(
    r"""\s*(?:
        \[?\d{1,4}[-/]\d\d[-/]\d{2,4}[-T\ ]\d\d:\d\d:\d\d[.,\d]*(?:Z|[-+]\d\d:?\d\d)?\]?  # a time
      | \[\d\d:\d\d:\d\d[.,\d]*\]
      | \#\d+\ \d+\.\d+\s                                    # a Docker build's step
      | [\w.-]+\.exe\ :\s                                    # PowerShell, before standard error
      | \[(?:TRT|TensorRT(?:-RTX)?|TRT-RTX)\]
      | \[(?P<letter>[EFWIVX!])\]
      | \[(?P<bracketed>(?i:error|warning|warn|info|verbose|debug))\]:?
      | (?P<word>INTERNAL_ERROR|ERROR|WARNING|INFO|VERBOSE|DEBUG):
      | (?P<glog>[EWI])\d{4}\ [\d:.]+\ +\d+\ \S+\]           # Triton
      | \[[EWIV]:onnxruntime:[^\]]*\]
      | \[[-\d]+\ [\d:]+\ +(?P<provider>BUG|ERROR|WARNING|INFO)\]  # onnxruntime's TensorRT provider
    )""",
    re.VERBOSE,
)
_LEVELS: dict[str, Level] = dict.fromkeys(
    ["e", "f", "!", "bug", "error", "internal_error"], "error"
)
_LEVELS |= dict.fromkeys(["w", "warn", "warning"], "warning")
# Progress bars, and the account of its own that PowerShell adds to standard error.
_NOISE = re.compile(r"\d+%\|[^[]*(\[[^[]*)?$|At (line:\d+|\S+:\d+) char:\d+|\+ ")


class Line(NamedTuple):
    number: int
    level: Level | None  # None where the logger marked none
    text: str


def split(text: str) -> Iterator[Line]:
    # A web page gives no-break spaces, and a program that prints a C string its terminator.
    text = _TERMINAL_CODES.sub("", text.replace("\0", "")).replace("\xa0", " ")
    numbered: Iterator[tuple[int, str]] = enumerate(text.split("\n"), start=1)
    for number, physical in _rejoined(numbered) if "NativeCommandError" in text else numbered:
        for overwritten in physical.split("\r"):  # progress bars share a line with messages
            line = _unwrap(number, overwritten[:_LONGEST_LINE].lstrip("\ufeff"))
            if line.text and not _NOISE.match(line.text):
                yield line


def _rejoined(numbered: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """PowerShell wraps standard error at the console's width, and leaves the space at the end."""
    first, pending = 0, ""
    for number, physical in numbered:
        physical = physical.rstrip("\r")
        if pending and (_WRAPPING.match(physical) or _NOISE.match(physical)):
            yield first, pending
            pending = ""
        first, pending = first if pending else number, pending + physical
        if not (physical.endswith(" ") and len(physical) >= _SHORTEST_WRAPPED):
            yield first, pending
            pending = ""
    yield first, pending


def _unwrap(number: int, text: str) -> Line:
    level: Level | None = None
    position = 0
    while match := _WRAPPING.match(text, position):
        position = match.end()
        if match.lastgroup:  # the innermost mark is TensorRT's own
            level = _LEVELS.get(match[match.lastgroup].lower(), "info")
    return Line(number, level, text[position:].strip())
