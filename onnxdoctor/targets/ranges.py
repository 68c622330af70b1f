"""Sets of releases, written and read as "7.0-8.6, 10.3-, rtx"."""

from collections.abc import Iterable
from functools import cache
from itertools import groupby

from onnxdoctor.targets.history import HISTORY, NEWEST_RTX

Releases = frozenset[str]

RELEASES: tuple[str, ...] = tuple(release.name for release in HISTORY)
_MAINLINE = tuple(name for name in RELEASES if not name.startswith("rtx"))

NONE: Releases = frozenset()
ALL: Releases = frozenset(RELEASES)
MAINLINE: Releases = frozenset(_MAINLINE)
RTX: Releases = ALL - MAINLINE
NEWEST_MAINLINE = _MAINLINE[-1]

_WORDS = {"all": ALL, "mainline": MAINLINE, "rtx": RTX, NEWEST_RTX: frozenset({"rtx"}), "": NONE}


@cache
def releases(spec: str) -> Releases:
    """The releases that `spec` names.

    An open range ("10.3-") runs to the newest mainline release and never includes RTX. "rtx" means
    every RTX release; "rtx-1.4" and "rtx-1.7" mean one. "all" and "mainline" work too.
    """
    return NONE.union(*(_part(part.strip()) for part in spec.split(",")))


def _part(part: str) -> Releases:
    if part in _WORDS:
        return _WORDS[part]
    if part in ALL:
        return frozenset({part})
    first, _, last = part.partition("-")
    last = last or NEWEST_MAINLINE
    if first in MAINLINE and last in MAINLINE:
        span = _MAINLINE[_MAINLINE.index(first) : _MAINLINE.index(last) + 1]
        if span:
            return frozenset(span)
    raise ValueError(f"{part!r} is no release or range of releases")


def in_order(chosen: Iterable[str]) -> list[str]:
    """Oldest first, RTX last."""
    return sorted(chosen, key=RELEASES.index)


def describe(chosen: Iterable[str]) -> str:
    """A set of releases in few words: "7.0-7.2, 10.0 on, rtx"."""
    chosen = frozenset(chosen)
    parts = []
    for inside, group in groupby(_MAINLINE, key=chosen.__contains__):
        first, *rest = group
        if inside:
            last = rest[-1] if rest else None
            ending = " on" if last == NEWEST_MAINLINE else f"-{last}" if last else ""
            parts.append(first + ending)
    if chosen >= RTX:
        parts.append("rtx")
    else:
        parts += [NEWEST_RTX if name == "rtx" else name for name in in_order(chosen & RTX)]
    return ", ".join(parts) or "no release"
