"""Text: decoding it, and the small pieces of English that messages share."""

import difflib
import json
from collections.abc import Callable, Iterable


def decode_text(data: bytes, errors: str = "replace") -> str:
    """UTF-8, or the UTF-16 that PowerShell writes, with or without a byte order mark."""
    return data.decode(json.detect_encoding(data), errors)


def suggest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """ " Did you mean 'x'?", or nothing where no known word is near."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=cutoff)
    return f" Did you mean '{by_lower[nearest[0]]}'?" if nearest else ""


def pluralize(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith(("ch", "s", "x")) else "s"
    return f"{count} {noun}{ending}"


def join_words(words: Iterable[object], most: int = 6, joiner: str = "and") -> str:
    """ "a, b and c", cut short after `most` words."""
    texts = [str(word) for word in words]
    if len(texts) > most:
        texts[most:] = [f"{len(texts) - most} more"]
    return f"{', '.join(texts[:-1])} {joiner} {texts[-1]}" if len(texts) > 1 else "".join(texts)


class LazyText:
    """A message that is costly to write, and seldom read: `fix` drops most reasons for no fix."""

    def __init__(self, write: Callable[[], str]) -> None:
        self._write = write

    def __str__(self) -> str:
        return self._write()
