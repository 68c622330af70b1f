"""Picks the run to explain from a log of several trtexec runs, in one pass over it."""

import re
from collections.abc import Iterable, Iterator

from onnxdoctor.debug.logs.condense import CondensedLog
from onnxdoctor.debug.logs.reader import Block
from onnxdoctor.runtime.trt_errors.lines import parse_line

_BANNER = re.compile(rb"&&&& (RUNNING|PASSED) [^\r\n]*")
# Most of many runs are never looked at, so each waits as it is, unless it is too long to hold.
_MAX_HELD_BYTES = 1 << 24


class _Run:
    def __init__(self) -> None:
        self.passed = False
        self._held: list[Block] = []
        self._size = 0
        self._log: CondensedLog | None = None

    def add(self, block: Block) -> None:
        self._held.append(block)
        self._size += len(block.text)
        if self._size > _MAX_HELD_BYTES:
            self.condense()

    def condense(self) -> CondensedLog:
        self._log = self._log or CondensedLog()
        while self._held:
            self._log.add(*self._held.pop(0))
        return self._log


def select_run(blocks: Iterable[Block]) -> CondensedLog:
    """The last run that did not pass, else the last."""
    run, unsuccessful, started = _Run(), None, False
    for number, text in blocks:
        start = 0
        for offset, line in _find_banners(text):
            if "&&&& RUNNING " in line:
                if started:
                    run.add(Block(number, text[start:offset]))
                    number, start = number + text.count(b"\n", start, offset), offset
                    run, unsuccessful = _Run(), unsuccessful if run.passed else run
                started = True
            run.passed |= "&&&& PASSED " in line
        run.add(Block(number, text[start:]))
    log = (unsuccessful if run.passed and unsuccessful else run).condense()
    log.finish()
    return log


def _find_banners(text: bytes) -> Iterator[tuple[int, str]]:
    """Where each such line starts, and its text."""
    end = 0
    for found in _BANNER.finditer(text):
        start = 1 + max(text.rfind(each, end, found.start()) for each in (b"\n", b"\r"))
        end = found.end()
        if line := parse_line(0, text[start:end].decode(errors="surrogatepass")):
            yield start, line.text
