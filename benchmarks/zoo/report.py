"""The results as Markdown."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from benchmarks.zoo.catalogue import SETS
from benchmarks.zoo.export import Export
from benchmarks.zoo.results import Results
from benchmarks.zoo.scoring import Score, judge_goals

_PEERS = ("polygraphy", "onnxsim", "onnxslim", "trtcheck")
_MOST_NAMES = 8
Row = Sequence[object]


def write_report(exports: Sequence[Export], results: Results) -> tuple[str, bool]:
    """The text, and whether every goal is met."""
    scores = [Score(export, results) for export in exports]
    sets = {name: [each for each in scores if each.export in SETS[name]] for name in SETS}
    sets = {name: members for name, members in sets.items() if members}
    goals = list(judge_goals(scores))
    sections = {
        "Totals": _tabulate_groups("Set", {**sets, "all": scores}),
        "By exporter": _tabulate_groups("Exporter", _group_by_exporter(sets)),
        "Beside the peers": _tabulate_peers(sets),
        "Detectors, in milliseconds": _tabulate_detectors(scores),
        **{f"Not right: {name}": _tabulate_failures(members) for name, members in sets.items()},
        "Wrong predictions": _tabulate_predictions(scores),
        "Goals": _format_table(
            ("Goal", "Met", "Against it"),
            [(goal, "yes" if is_met else "no", _shorten(names)) for goal, is_met, names in goals],
        ),
        **{f"Each export: {name}": _tabulate_exports(members) for name, members in sets.items()},
    }
    parts = [f"## {title}\n\n{table}" for title, table in sections.items() if table]
    return "\n\n".join([_describe_setup(scores), *parts]), all(is_met for _, is_met, _ in goals)


def _describe_setup(scores: Sequence[Score]) -> str:
    runtimes = {each.get().get("build", {}).get("runtime") for each in scores}
    devices = {each.get().get("engine", {}).get("device") for each in scores}
    cores = {each.get("time onnxruntime").get("cores") for each in scores}
    return (
        f"{len(scores)} exports of {len({each.export.architecture for each in scores})} "
        f"architectures. Built with {_join(runtimes) or 'nothing'}, and run on "
        f"{_join(devices) or 'no GPU'}."
        + (f" onnxruntime was timed on {_join(cores)} cores." if any(cores) else "")
    )


def _join(values: Iterable[object]) -> str:
    return " and ".join(sorted(str(each) for each in values if each))


def _group_by_exporter(sets: dict[str, list[Score]]) -> dict[str, list[Score]]:
    groups: dict[str, list[Score]] = {}
    for name, members in sets.items():
        for each in sorted(members, key=lambda each: each.export.exporter):
            groups.setdefault(f"{each.export.exporter}, {name}", []).append(each)
    return groups


def _tabulate_groups(title: str, groups: dict[str, list[Score]]) -> str:
    columns: dict[str, Callable[[Score], bool]] = {
        "Refused as exported": lambda each: each.original_is_rejected,
        "Missed by `check`": lambda each: each.is_missed,
        "False errors": lambda each: each.is_false_error,
        "Built after `fix`": lambda each: each.get_build_status() == "built",
    }
    rows = []
    for name, members in groups.items():
        counted = [each for each in members if each.is_counted]
        counts = [sum(map(test, counted)) for test in columns.values()]
        rows.append((name, len(members), len(counted), *counts, _share(counted, Score.is_right)))
    return _format_table((title, "Exports", "With a reference", *columns, "Right"), rows)


def _tabulate_peers(sets: dict[str, list[Score]]) -> str:
    """Each tool is judged on the exports that it was run on."""
    counted = [[each for each in members if each.is_counted] for members in sets.values()]
    rows = [("No tool", *(_share(group, lambda each: each.original_builds) for group in counted))]
    for job in (*_PEERS, "exact"):
        tried = [[each for each in group if each.get(job).get("done")] for group in counted]
        shares = [
            _share(group, lambda each, job=job: each.get_build_status(job) == "built")
            for group in (counted if job == "exact" else tried)
        ]
        rows.append(("onnxdoctor" if job == "exact" else job, *shares))
    return _format_table(("Tool", *(f"Builds: {name}" for name in sets)), rows)


def _tabulate_detectors(scores: Sequence[Score]) -> str:
    def show(each: Score, variant: str) -> str:
        if variant not in each.export.variants:
            return ""
        latency = _format_number(each.get_latency(variant), 2)
        return latency if each.is_right(variant) or latency == "-" else f"{latency} (not right)"

    rows = [
        (
            each.export.name,
            *(show(each, variant) for variant in ("exact", "static", "cut")),
            _format_number(each.tail_latency, 2) if "cut" in each.export.variants else "",
            _format_number(each.get_latency("onnxruntime"), 1),
            *(_format_number(each.get_speedup(variant), 1) for variant in ("exact", "static")),
        )
        for each in scores
        if each.export.is_detector
    ]
    header = "Detector|Exact|Static|Cut|Static - cut|onnxruntime|Speedup, exact|Speedup, static"
    return _format_table(header.split("|"), rows)


def _tabulate_failures(scores: Sequence[Score]) -> str:
    def list_rows(each: Score) -> Iterator[Row]:
        for variant in each.export.variants if each.was_tried else ("exact",):
            name = each.export.name + ("" if variant == "exact" else f" ({variant})")
            if not each.is_right(variant) or not each.is_counted:
                yield name, _shorten(each.list_nodes(variant), 2), each.explain(variant)
            elif error := each.get(f"time {variant}").get("error"):
                yield name, "", f"right, but not timed: {error}"

    return _format_table(("Export", "Node", "Why"), [r for each in scores for r in list_rows(each)])


def _tabulate_predictions(scores: Sequence[Score]) -> str:
    rows = [
        (each.export.name, "false error", "{message} [{rule}]".format(**each.rejections[0]))
        for each in scores
        if each.is_false_error
    ]
    missed = (each for each in scores if each.is_missed)
    rows += [(each.export.name, "missed", each.get()["original"]["reason"]) for each in missed]
    return _format_table(("Export", "Kind", "Message"), rows)


def _tabulate_exports(scores: Sequence[Score]) -> str:
    def describe_engine(each: Score) -> str:
        engine = each.get().get("engine", {})
        if each.is_right():
            gaps = _shorten(each.list_gaps(), 3)
            return f"right; not compared: {gaps}" if gaps else "right"
        return (
            engine["verdict"]
            if engine.get("device") or engine.get("verdict") == "fail"
            else "not run"
        )

    rows = [
        (
            each.export.name,
            each.export.exporter,
            _shorten(sorted({error["rule"] for error in each.get().get("prediction", ())}), 3),
            each.get_build_status(key="original") or "-",
            each.get_build_status() or "-",
            describe_engine(each),
            _format_number(each.get_latency("exact"), 2),
        )
        for each in scores
        if each.was_tried
    ]
    header = ("Export", "Exporter", "Errors of `check`", "Original", "Fixed", "Engine", "ms")
    return _format_table(header, rows)


def _share(scores: Sequence[Score], test: Callable[[Score], bool]) -> str:
    count = sum(map(test, scores))
    return f"{count} of {len(scores)} ({count / len(scores):.1%})" if scores else "not run"


def _format_number(value: float | None, digits: int) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def _shorten(names: Sequence[str], most: int = _MOST_NAMES) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def _format_table(header: Row, rows: Sequence[Row]) -> str:
    def format_row(cells: Row) -> str:
        texts = (" ".join(str(cell).split()).replace("|", "\\|") for cell in cells)
        return f"| {' | '.join(texts)} |"

    lines = [format_row(header), "|---" * len(header) + "|", *map(format_row, rows)]
    return "\n".join(lines) if rows else ""
