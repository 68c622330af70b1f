"""The exports of the zoo."""

from fnmatch import fnmatchcase

from benchmarks.zoo.catalogue import development, held_out
from benchmarks.zoo.export import Export

SETS = {"development": development.EXPORTS, "held-out": held_out.EXPORTS}


def select(only_set: str | None = None, patterns: list[str] | None = None) -> list[Export]:
    return [
        export
        for name, exports in SETS.items()
        for export in exports
        if only_set in (None, name)
        and any(fnmatchcase(export.name, pattern) for pattern in patterns or ["*"])
    ]
