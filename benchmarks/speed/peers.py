"""onnxdoctor beside its peers, which must be in the same environment to load the same libraries."""

import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from benchmarks.speed.costs import OUR_SECONDS, SCRIPTS, Cost, Goal, generate, print_table, run_once

MODELS = ("small", "weights_1500mb", "external_8gb", "nodes_10k", "nodes_100k")
PACKAGES = ("onnx", "ml_dtypes", "numpy", "trtcheck", "polygraphy")
OURS = "onnxdoctor check"
CHECKERS = {
    OURS: ["onnxdoctor", "check", "--target", "rtx"],
    "trtcheck": ["trtcheck", "--max-model-size", "100000"],
    "polygraphy inspect model": ["polygraphy", "inspect", "model"],
    "polygraphy check lint": ["polygraphy", "check", "lint"],
    "onnx.checker": [
        sys.executable,
        "-c",
        "import onnx, sys; onnx.checker.check_model(sys.argv[1])",
    ],
}
FIX = ["onnxdoctor", "fix", "--no-verify"]
# Each changes every block: 8.4 lacks LayerNormalization, and fixed sizes fold the shape arithmetic.
REWRITE = ["--target", "8.4"]
FOLD = ["--target", "rtx", "--shape", "input:1x8x4", "--fold"]
MANY = 1000
FOLDERS = ("alike", "unlike")
PEER_SECONDS = 8
# A command is repeated until it has run this often or for this long.
ROUNDS, SECONDS_OF_ROUNDS = 31, 12

Key = tuple[str, str]


def measure(commands: dict[Key, list[str]]) -> dict[Key, Cost]:
    """Medians. The commands take turns, so that a change in the machine's load falls on all."""
    runs: dict[Key, list[Cost]] = {key: [] for key in commands}
    for _ in range(ROUNDS):
        for key, command in commands.items():
            if sum(cost.wall for cost in runs[key]) < SECONDS_OF_ROUNDS:
                limit = OUR_SECONDS if command[0] == "onnxdoctor" else PEER_SECONDS
                runs[key].append(run_once(command, limit))
    return {
        key: Cost(
            statistics.median(cost.wall for cost in costs),
            statistics.median(cost.cpu for cost in costs),
            max(cost.megabytes for cost in costs),
            max(cost.failure for cost in costs),
        )
        for key, costs in runs.items()
    }


def list_commands(data: Path, scratch: Path, goals_only: bool) -> dict[Key, list[str]]:
    commands = {("onnxdoctor --help", ""): ["onnxdoctor", "--help"]}
    for model in MODELS:
        path = str(data / f"{model}.onnx")
        for tool, command in CHECKERS.items():
            needed = tool == OURS or model == "small" or (tool, model) == ("trtcheck", "nodes_100k")
            if needed or not goals_only:
                commands[tool, model] = [*command, path]
        job = FOLD if model.startswith("nodes") else REWRITE
        commands["onnxdoctor fix", model] = [*FIX, *job, path, "-o", str(scratch / f"{model}.onnx")]
    small = (data / "small.onnx").read_bytes()
    for folder in FOLDERS:
        (scratch / folder).mkdir()
        for index in range(MANY):
            # With another name for an axis, no model can reuse what was inferred of another.
            axis = b"batch" if folder == "alike" else b"b%04d" % index
            (scratch / folder / f"{index}.onnx").write_bytes(small.replace(b"batch", axis))
        commands[OURS, folder] = [*CHECKERS[OURS], str(scratch / folder)]
    return commands


def list_goals(costs: dict[Key, Cost], clock: str, data: Path) -> Iterator[Goal]:
    def seconds(model: str, tool: str = OURS) -> float:
        return costs[tool, model].get(clock)

    alone = seconds("small")
    yield "`--help`, seconds", seconds("", "onnxdoctor --help"), 0.3
    yield "small / trtcheck", alone / seconds("small", "trtcheck"), 1.1
    for model in ("weights_1500mb", "external_8gb"):
        yield f"{model} / small", seconds(model) / alone, 1.3
        yield f"{model}, MB", costs[OURS, model].megabytes, 200
    yield "nodes_100k / nodes_10k", seconds("nodes_100k") / seconds("nodes_10k"), 12
    yield "nodes_100k / trtcheck", seconds("nodes_100k") / seconds("nodes_100k", "trtcheck"), 4
    for folder in FOLDERS:
        further = (seconds(folder) - alone) / (MANY - 1)
        yield f"each further of {MANY:,} {folder}, % of one alone", 100 * further / alone, 1
    fix = "onnxdoctor fix"
    yield (
        "`fix`: nodes_100k / nodes_10k",
        seconds("nodes_100k", fix) / seconds("nodes_10k", fix),
        12,
    )
    for model in ("weights_1500mb", "external_8gb"):
        size = sum(path.stat().st_size for path in data.glob(f"{model}.onnx*")) / 1e6
        yield f"`fix`: memory / size of {model}", costs[fix, model].megabytes / size, 1.5


def compare_with_peers(data: Path, clock: str, goals_only: bool) -> list[Goal]:
    if absent := {each[0] for each in CHECKERS.values() if not shutil.which(each[0], path=SCRIPTS)}:
        sys.exit(f"Not installed in this environment: {', '.join(sorted(absent))}")
    print(", ".join(f"{name} {metadata.version(name)}" for name in PACKAGES))
    for model in MODELS:
        if not (data / f"{model}.onnx").exists():
            generate("big_models", data, model)

    with tempfile.TemporaryDirectory(dir=data) as scratch:
        costs = measure(list_commands(data, Path(scratch), goals_only))
    tools = [*CHECKERS, "onnxdoctor fix"]
    print("Wall seconds / CPU seconds / peak MB\n")
    rows = [
        [model, *(str(costs.get((t, model), "")) for t in tools)] for model in (*MODELS, *FOLDERS)
    ]
    print_table([["Model", *tools], *rows])
    return list(list_goals(costs, clock, data))
