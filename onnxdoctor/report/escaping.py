"""Text from a model stays text, wherever we put it.

Names, attributes and metadata come from a file that anyone may have written. Each destination has
its own characters that act rather than show, and its own function. HTML's is in `html.markup`.
"""

import os
import re
import shlex
import unicodedata
from collections.abc import Iterable

# Controls, invisible formatting (such as right-to-left overrides), lone surrogates, line breaks.
_ACTIVE_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_PLAIN_WINDOWS_WORD = re.compile(r"[\w.:/\\=+-]+", re.ASCII)


def make_printable(text: str) -> str:
    r"""One line that a terminal only shows: an escape becomes `\x1b`, a line break `\n`."""
    if not text.isprintable():
        text = "".join(map(_escape, text))
    # CI runners obey this marker anywhere in a line of a job's log.
    return text.replace("##[", "##\\[").replace("##vso[", "##vso\\[")


def _escape(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # Python's substitute for a byte that is not UTF-8
        return f"\\x{ord(character) - 0xDC00:02x}"
    if unicodedata.category(character) in _ACTIVE_CATEGORIES:
        return character.encode("unicode_escape").decode("ascii")
    return character


def escape_annotation(lines: Iterable[str]) -> str:
    """The message of a GitHub workflow command."""
    return "%0A".join(make_printable(line).replace("%", "%25") for line in lines)


def escape_annotation_property(text: str) -> str:
    """The value of a GitHub workflow command's property, which `,` and `:` would end."""
    return escape_annotation([text]).replace(":", "%3A").replace(",", "%2C")


def format_command_line(arguments: Iterable[str], *, windows: bool = os.name == "nt") -> str:
    """A command to paste, in which no argument can start another command."""
    quote = _quote_for_windows if windows else shlex.quote
    return " ".join(quote(make_printable(argument)) for argument in arguments)


def _quote_for_windows(word: str) -> str:
    if _PLAIN_WINDOWS_WORD.fullmatch(word):
        return word
    # cmd and PowerShell share only double quotes, and each expands some characters inside them.
    # No spelling of those suits both, so they are shown as codes and the user has to edit them.
    inert = re.sub('["$`%!\u201c-\u201e]', lambda match: f"\\u{ord(match[0]):04x}", word)
    return '"' + re.sub(r"(\\+)$", r"\1\1", inert) + '"'
