"""Cuts a long log down to the lines that can change its explanation, and counts the others.

Matching a line against every known message takes a hundred times as long as reading it, and a long
log is a few templates over and over, with other numbers. So the start and the end are kept whole,
and between them the first line of each template, with the lines around it.
"""

import string
from array import array
from collections.abc import Iterable

import numpy as np

from onnxdoctor.runtime.trt_errors.lines import Level, Line, parse_line
from onnxdoctor.runtime.trt_errors.messages import Message


def _list_bytes_except(kept: str) -> bytes:
    return bytes(byte for byte in range(256) if chr(byte) not in kept)


# What a template leaves out. Where there are too many of one sort, the next takes over: first
# numbers, also in hexadecimal; then words; then all but the words that tell the severity.
_MARKS = {b"[E]": b"\1", b"[W]": b"\2", b"rror": b"\3", b"ERROR": b"\4", b"&&&&": b"\5"}
_ALWAYS = b"".join(_MARKS.values()).decode() + "\n"
_LEFT_OUT = (
    b"0123456789abcdef",
    _list_bytes_except(f"{_ALWAYS}{string.punctuation} "),
    _list_bytes_except(_ALWAYS),
)
_LINE_FEED = ord("\n")
# For the start, and for each sort of template: about a second of matching.
_BUDGET = 1 << 20
_COST_OF_A_LINE = 100  # besides one for each character
_INFO_DISCOUNT = 6
# The parser spreads one error over dozens of lines; other messages take a few.
_CONTEXT: dict[Level | None, int] = {"error": 32, "warning": 7, None: 7, "info": 0}
_TAIL = 100


class _Template:
    def __init__(self, raw: bytes, line: Line | None) -> None:
        self.level: Level | None = line.level if line else "info"
        start = raw.find(line.text.encode(errors="surrogatepass")) if line else 0
        self._prefix_words = raw.count(b" ", 0, start)
        self.seen, self.kept = array("q"), set[int]()  # hashes of texts

    def hash_text(self, raw: bytes) -> int:
        """Without the time before it."""
        return hash(raw.split(b" ", self._prefix_words)[-1])

    def count_left_out(self) -> int:
        seen = np.frombuffer(self.seen, np.int64)
        seen.sort()
        return 1 + int(np.count_nonzero(seen[1:] != seen[:-1])) - len(self.kept)


class CondensedLog:
    """`lines` has an empty line where some were left out."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._sort, self._budget, self._at_start = 0, _BUDGET, True
        self._templates: dict[int, _Template] = {}
        self._template_at: dict[int, _Template] = {}  # by the number of a line that was kept
        # The latest lines, with their numbers and templates, and the places in these lists of the
        # first line not yet kept, and of the first that is not context for a line before it.
        self._raw: list[bytes] = []
        self._numbers: list[int] = []
        self._keys: list[int] = []
        self._next = self._wanted = 0
        self._after_gap = False

    @property
    def skimmed(self) -> bool:
        """Whether lines that differ in more than numbers were taken to be alike."""
        return self._sort > 0

    def add(self, number: int, block: bytes) -> None:
        """Take whole lines of UTF-8, the first of which has this number."""
        if not block:
            return
        dropped = max(len(self._raw) - _TAIL, 0)
        del self._raw[:dropped], self._numbers[:dropped], self._keys[:dropped]
        self._next, self._wanted = self._next - dropped, self._wanted - dropped
        start, text = len(self._raw), block.replace(b"\r", b"\n")
        # Progress bars share a line with messages. Empty lines only count.
        ends = np.flatnonzero(np.frombuffer(text, np.uint8) == _LINE_FEED)
        is_counted = np.frombuffer(block, np.uint8)[ends] == _LINE_FEED
        numbers = number + np.cumsum(is_counted) - is_counted
        self._numbers += numbers[np.diff(ends, prepend=-1) > 1].tolist()
        self._raw += filter(None, text.split(b"\n")[:-1])
        while start < len(self._raw):
            start = self._read_from(start)

    def finish(self) -> None:
        self._keep(len(self._raw) - _TAIL, len(self._raw))

    def count_repeats(self, messages: Iterable[Message]) -> None:
        """Adds the distinct lines that were left out to the first message of their template."""
        counted = set()
        for message in messages:
            template = self._template_at.get(message.node_line or message.line)
            if template and template not in counted:
                counted.add(template)
                message.count += template.count_left_out()

    def _read_from(self, start: int) -> int:
        """Goes on to the end, or as far as this sort of template serves."""
        text = b"\n".join(self._raw[start:])
        for word, mark in _MARKS.items() if self.skimmed else ():
            text = text.replace(word, mark)
        text = text.translate(None, _LEFT_OUT[self._sort])
        self._keys[start:] = keys = list(map(hash, text.split(b"\n")))
        end = len(self._raw)
        if self._at_start or self._wanted > start or not self._templates.keys() >= set(keys):
            end = self._keep_new_templates(start)
        for raw, key in dict(zip(self._raw[start:end], keys, strict=False)).items():
            template = self._templates.get(key)
            if template and template.level != "info":
                template.seen.append(template.hash_text(raw))
        if end < len(self._raw):
            self._sort, self._budget, self._templates = self._sort + 1, _BUDGET, {}
        return end

    def _keep_new_templates(self, start: int) -> int:
        for index, key in enumerate(self._keys[start:], start):
            if self._budget <= 0:
                if not self._at_start:
                    return index if self._sort + 1 < len(_LEFT_OUT) else len(self._raw)
                self._at_start, self._budget = False, _BUDGET
                self._wanted = max(self._wanted, index + _CONTEXT["error"])
            if key not in self._templates:
                template = self._templates[key] = _Template(self._raw[index], self._parse(index))
                context = _CONTEXT[template.level]
                self._wanted = max(self._wanted, index + context + 1)
                self._keep(index - context, index + 1)
            elif self._at_start or index < self._wanted:
                self._keep(index, index + 1)
        return len(self._raw)

    def _parse(self, index: int) -> Line | None:
        return parse_line(self._numbers[index], self._raw[index].decode(errors="surrogatepass"))

    def _keep(self, start: int, end: int) -> None:
        for index in range(max(start, self._next, 0), end):
            self._after_gap |= index > self._next
            self._next = index + 1
            line = self._parse(index)
            cost = _COST_OF_A_LINE + len(line.text if line else "")
            self._budget -= cost if line and line.level != "info" else cost // _INFO_DISCOUNT
            if line is None:
                continue
            self.lines += [Line(line.number, "info", ""), line] if self._after_gap else [line]
            self._after_gap = False
            template = self._templates.get(self._keys[index])
            if template and template.level != "info":
                template.kept.add(template.hash_text(self._raw[index]))
                self._template_at[line.number] = template
