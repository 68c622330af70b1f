"""What the hunt found, and how much of it today's `check` names."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from benchmarks.fusions.generator import draw
from benchmarks.fusions.judge import FAULTS, Result, list_warnings
from benchmarks.zoo.results import Results


def write_report(results: Results, target: str) -> str:
    runs = {name: result for (name, job), result in results.items() if job == "run"}
    # Not the warnings on record, since rules are written after the hunt.
    warnings = {name: list_warnings(draw(name), target) for name in runs}
    reductions = {name: result for (name, job), result in results.items() if job == "reduce"}
    return "\n\n".join(
        (
            _count_outcomes(runs.values()),
            _score_warnings(runs, warnings),
            _list_unnamed(runs, warnings, reductions),
        )
    )


def _format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def _count_outcomes(runs: Iterable[Result]) -> str:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for run in runs:
        profile = "ranged" if run.get("is_ranged") else "static"
        counts[run["status"]].update(["all", f"{run.get('precision')}, {profile}"])
    columns = ["all", *(f"{p}, {s}" for p in ("fp32", "fp16") for s in ("static", "ranged"))]
    counts["total"] = sum(counts.values(), Counter())
    rows = [(status, *(each[column] for column in columns)) for status, each in counts.items()]
    return _format_table(["Outcome", *columns], rows)


def _score_warnings(runs: dict[str, Result], warnings: dict[str, list[str]]) -> str:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name, run in runs.items():
        outcome = "faulty" if run["status"] in FAULTS else run["status"]
        for warning in [*warnings[name], "any" if warnings[name] else "none"]:
            counts[warning][outcome] += 1
    rows = [(name, n["faulty"], n["right"] + n["rounding"]) for name, n in sorted(counts.items())]
    return _format_table(["Warning of `check`", "Faulty graphs", "Right graphs"], rows)


def _list_unnamed(
    runs: dict[str, Result], warnings: dict[str, list[str]], reductions: dict[str, Result]
) -> str:
    """Graphs that reduce to the same operators are one kind."""
    kinds = defaultdict(list)
    for name, run in runs.items():
        if run["status"] in FAULTS and not warnings[name]:
            operators = reductions.get(name, {}).get("operators", ["not reduced"])
            kinds[run["status"], " ".join(operators)].append(name)
    rows = [(*kind, " ".join(names)) for kind, names in sorted(kinds.items())]
    return _format_table(["Fault that `check` does not name", "Reduced to", "Graphs"], rows)
