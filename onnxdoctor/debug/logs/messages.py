"""From lines to whole messages: the ONNX parser spreads one error over a dozen lines."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from onnxdoctor.debug.logs.lines import Level, Line

_MOST_CONTINUATIONS = 6

_WHILE_PARSING = re.compile(r'While parsing node number (-?\d+) \[(\S+?)(?: -> "(.*)")?\]')
_NODE_NAME = re.compile(r'name: "(.*)"$|Node name: (.*)$')
_IN_FUNCTION = re.compile(r"In function (\w+)(?:\(\))?:\s*(.*)")
_PRINTED_ERROR = re.compile(
    r"In node (-?\d+)(?: with name: ?(.*?) and operator: ?(\S*))?"
    r" \((\w+)(?:\(\))?\): (?:([A-Z_]+):\s*)?(.*)"
)
_BETWEEN_PRINTED_ERRORS = re.compile(r" \| (?=In node -?\d)")
_CODE = re.compile(r"^\[(\d+)\](?: |$)")
# nvonnxparser::ErrorCode, which the logged form of an error gives as a number.
_STATUSES = {
    "4": "INVALID_VALUE",
    "5": "INVALID_GRAPH",
    "6": "INVALID_NODE",
    "7": "UNSUPPORTED_GRAPH",
    "8": "UNSUPPORTED_NODE",
    "9": "UNSUPPORTED_NODE_ATTR",
    "10": "UNSUPPORTED_NODE_INPUT",
    "11": "UNSUPPORTED_NODE_DATATYPE",
    "12": "UNSUPPORTED_NODE_DYNAMIC",
    "13": "UNSUPPORTED_NODE_SHAPE",
}
_MISSING_OPERATOR = re.compile(r"(?:could not find plugin|Cannot find plugin|for op):? ([\w.]*\w)")
_SOURCE_LINE = re.compile(r"^(?:Error\[\d+\]: |\d+: )?(?:\S+\.[ch]pp:\d+: )?")
_SOURCE_TRAIL = re.compile(r"\s+In \S+ at \S*:\d+(?=\)|\s+In |$)")
_QUOTED_NOISE = re.compile(r"(?<=\S) \[checkMacros\.cpp::catchCudaError.*")
# Without a mark from a logger, only its wording tells an error from a program's other output.
_SOUNDS_LIKE_ERROR = re.compile(
    r"Error Code \d+|Error\[\d+\]|Assertion\b"
    r"|^[\w.]*(Error|Exception)\b|\b[Ff]ail(ed|ure)\b|terminate called"
)
_EXCEPTION = re.compile(r"[\w.]+(: |$)")
_STANDS_ALONE = re.compile(r"&&&& |Traceback |File \"")
_LAYER_NAMES = [
    re.compile(pattern)
    for pattern in (
        r"ForeignNode\[(.+?)\]\}",
        r"(\S+?)_OutputLayer\b",
        r"failed\. (\S+) has no runners",
        r"\bI[A-Z][\w/]+Layer ([^\s:(]+)(?::| has )",
        r"Error \(([^\s:(]+): ",
        r"^([^\s:(]+): (?!Error Code)(?<!Error: )(?=.*\b[Ll]ayer\b)",
    )
]


@dataclass(frozen=True)
class Place:
    """A node, as far as the log identifies it."""

    name: str | None = None
    operator: str | None = None
    index: int | None = None  # in its graph, which may be a subgraph
    output: str | None = None

    def __bool__(self) -> bool:
        return self != Place()

    def filled_from(self, other: "Place") -> "Place":
        index = other.index if self.index is None else self.index
        name, operator = self.name or other.name, self.operator or other.operator
        return Place(name, operator, index, self.output or other.output)


@dataclass
class Message:
    line: int
    level: Level
    text: str
    place: Place = Place()
    function: str | None = None  # of the parser, where the error is the parser's
    status: str = ""
    prelude: list[str] = field(default_factory=list)  # errors logged on the way to this one

    @property
    def spellings(self) -> list[str]:
        """The texts to look for patterns in. A parser error has two forms, logged and printed."""
        if self.function is None:
            return [self.text]
        where = f"In node {self.place.index} with name: {self.place.name or ''}"
        where += f" and operator: {self.place.operator or ''} ({self.function})"
        printed = f"{where}: {self.status}: {self.text}"
        return [*self.prelude, printed, f"In function {self.function}: {self.text}"]


def messages(lines: Iterable[Line], level_of: Callable[[str], Level | None]) -> list[Message]:
    """The errors and warnings, in order. `level_of` judges lines that no logger marked."""
    reader = _Reader(level_of)
    for line in lines:
        reader.read(line)
    for message in reader.messages:
        message.text = _SOURCE_TRAIL.sub("", _QUOTED_NOISE.sub("", message.text))
        if message.level == "error" and not (message.place.name or message.place.operator):
            places = map(_place_of_layer, [message.text, *message.prelude])
            message.place = message.place.filled_from(next(filter(None, places), Place()))
    return _without_repeats(reader.messages)


class _Reader:
    def __init__(self, level_of: Callable[[str], Level | None]) -> None:
        self.level_of = level_of
        self.messages: list[Message] = []
        self.place = Place()
        self.in_node_listing = False
        self.function: str | None = None  # set while the description is still to come
        self.after_frame = False  # of a Python traceback, whose next line is source code
        self.continuations = 0  # how many more unmarked lines the last message may take

    def read(self, line: Line) -> None:
        text = _SOURCE_LINE.sub("", line.text)
        quotes_code, self.after_frame = self.after_frame, text.startswith('File "')
        if quotes_code and line.level is None and not _EXCEPTION.match(text):
            return
        if line.level == "info" and not _PRINTED_ERROR.search(text):
            self.continuations = 0
            self._read_outcome(line)
        elif not self._read_parser_error(line, text):
            self._read_plain(line, text)

    def _read_outcome(self, line: Line) -> None:
        # Two things worth explaining are logged as mere information.
        if re.match(r"(?i)throughput: 0 qps|Some tactics do not have", line.text):
            self.messages.append(Message(line.number, "warning", line.text))

    def _read_parser_error(self, line: Line, text: str) -> bool:
        if found := _PRINTED_ERROR.search(text):
            for part in _BETWEEN_PRINTED_ERRORS.split(text[found.start() :]):
                self._read_printed_error(line, part)
        elif found := _WHILE_PARSING.search(text):
            self.place = Place(None, found[2], int(found[1]), found[3])
            self.continuations = 0
        elif "--- Begin node ---" in text or "--- End node ---" in text:
            self.in_node_listing = "Begin" in text
        elif found := _IN_FUNCTION.search(text):
            self.in_node_listing, self.function = False, found[1]
            if found[2]:
                self._read_description(line, found[2])
        elif self.in_node_listing and (line.level is None or re.match(r"(in|out)put: ", text)):
            self._read_node_listing(text)
        elif self.function:
            self._read_description(line, text)
        else:
            return False
        return True

    def _read_node_listing(self, text: str) -> None:
        if text.startswith("op_type:"):  # the names that follow are those of attributes
            self.place = replace(self.place, name=self.place.name or "")
        elif (found := _NODE_NAME.match(text)) and self.place.name is None:
            self.place = replace(self.place, name=found[1] or found[2] or "")

    def _read_printed_error(self, line: Line, text: str) -> None:
        if found := _PRINTED_ERROR.match(text):
            index = int(found[1])
            place = Place(found[2] or None, found[3] or None, index if index >= 0 else None)
            error = Message(line.number, "error", found[6], place, found[4], found[5] or "")
            self._add_parser_error(error)

    def _read_description(self, line: Line, text: str) -> None:
        place = replace(self.place, name=self.place.name or None)
        status = _STATUSES.get(code[1], "") if (code := _CODE.match(text)) else ""
        text = _CODE.sub("", text)
        self._add_parser_error(Message(line.number, "error", text, place, self.function, status))
        self.place, self.function = Place(), None

    def _add_parser_error(self, error: Message) -> None:
        # The library logs its own complaint first, and the parser then adds the node.
        for earlier in reversed(self.messages):
            if earlier.function:
                break
            if earlier.level == "error":
                error.prelude.insert(0, earlier.text)
                earlier.level = "info"
        self.messages.append(error)
        self.continuations = _MOST_CONTINUATIONS

    def _read_plain(self, line: Line, text: str) -> None:
        level = line.level
        if level is None:
            last = self.messages[-1] if self.continuations else None
            if _STANDS_ALONE.match(text):
                self.continuations = 0
                return
            quoted_by_parser = (
                last and last.text.startswith("Invalid Node") and "Error Code" in text
            )
            if not quoted_by_parser:
                level = self.level_of(text) or (
                    "error" if _SOUNDS_LIKE_ERROR.search(line.text) else None
                )
            if level is None:
                if last:
                    last.text += " " + text
                    self.continuations -= 1
                return
        self.messages.append(Message(line.number, level, _CODE.sub("", text)))
        self.continuations = _MOST_CONTINUATIONS


def _place_of_layer(text: str) -> Place:
    """The builder knows only layers, which the parser names after their nodes."""
    if missing := _MISSING_OPERATOR.search(text):
        return Place(operator=missing[1])
    found = next(filter(None, (pattern.search(text) for pattern in _LAYER_NAMES)), None)
    return Place(name=found[1] if found else None)


def _without_repeats(found: list[Message]) -> list[Message]:
    """Python programs print each parser error again, after the logger has."""
    first: dict[tuple[object, ...], Message] = {}
    for message in found:
        if message.level != "info":
            key = (
                message.place.index,
                message.function,
                message.text[: 60 if message.function else None],
            )
            kept = first.setdefault(key, message)
            kept.place = kept.place.filled_from(message.place)
    return list(first.values())
