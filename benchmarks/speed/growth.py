"""Each command on an input of the usual size and on one ten times as large, once each."""

import math
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from benchmarks.speed.costs import Cost, Goal, generate, print_table, run_once

# No flag leaves out only the build, whose time is TensorRT's own.
_FIX_AND_COMPARE = """
import sys
from onnxdoctor.commands.fix import Validation, fix_model
from onnxdoctor.config.options import parse_options
options, validation = parse_options(target=["rtx"]), Validation(build=False)
result = fix_model(sys.argv[1], sys.argv[3], options, validation=validation)
sys.exit(bool(result.undone) or not result.succeeded or result.comparison.status == "not-run")
"""
FIXES = {
    "`--no-verify`": ["onnxdoctor", "fix", "--no-verify", "--target", "rtx"],
    "compared": [sys.executable, "-c", _FIX_AND_COMPARE],
}
LAYOUTS = {"chain": "in a chain", "side": "side by side"}
WEIGHTS = ("int8_inline", "uint8_inline", "uint8_asymmetric_external", "uint4_blocks_inline")
WEIGHTS += ("matmul_nbits_external", "qlinear_conv_inline", "int64_inline", "int64_split_external")
LOGS = ("verbose", "warnings", "errors", "parser_errors", "names", "one_line", "runs", "utf16")
_WITH_FINDINGS = (0, 1)  # exit codes


def measure_blocks(data: Path, clock: str, count: int) -> list[Goal]:
    rows, ratios = [], defaultdict(list)
    with tempfile.TemporaryDirectory(dir=data) as scratch:
        generate("growth_models", scratch, count, 10 * count)
        output = f"{scratch}/fixed.onnx"
        for kind in sorted(path for path in Path(scratch).iterdir() if path.is_dir()):
            rows.append([kind.name])
            for layout in LAYOUTS:
                for mode, command in FIXES.items():
                    paths = (str(kind / f"{layout}_{size}.onnx") for size in (count, 10 * count))
                    costs = [run_once([*command, path, "-o", output]) for path in paths]
                    rows[-1].append(" / ".join(c.failure or f"{c.get(clock):.1f}" for c in costs))
                    ratios[mode].append(costs[1].get(clock) / costs[0].get(clock))
    print(f"`fix`: {clock} seconds for {count:,} / {10 * count:,} blocks\n")
    columns = [f"{layout.capitalize()}, {mode}" for layout in LAYOUTS.values() for mode in FIXES]
    print_table([["Block", *columns], *rows])
    goal = f"{10 * count:,} blocks / {count:,}, the worst kind"
    return [(f"`fix`, {mode}: {goal}", _find_worst(ratios[mode]), 12) for mode in FIXES]


def measure_weights(data: Path) -> list[Goal]:
    command = ["onnxdoctor", "check", "--target", "rtx"]
    costs = _measure_files(data, command, "big_models", WEIGHTS, (100, 1000), ".onnx")
    peak = _find_worst(cost.get("megabytes") for cost in costs)
    return [("`check`: MB, the worst kind of weights", peak, 100)]


def measure_logs(data: Path, clock: str) -> list[Goal]:
    costs = _measure_files(data, ["onnxdoctor", "explain"], "big_logs", LOGS, (10, 100), ".log")
    return [
        ("`explain`: seconds, the worst log", _find_worst(c.get(clock) for c in costs), 10),
        ("`explain`: MB, the worst log", _find_worst(c.get("megabytes") for c in costs), 200),
    ]


def _measure_files(
    data: Path,
    command: list[str],
    generator: str,
    kinds: Iterable[str],
    sizes: tuple[int, int],
    suffix: str,
) -> list[Cost]:
    """Only one file is on the disk at a time."""

    def measure(name: str) -> Cost:
        with tempfile.TemporaryDirectory(dir=data) as scratch:
            generate(generator, scratch, name)
            return run_once([*command, f"{scratch}/{name}{suffix}"], codes=_WITH_FINDINGS)

    costs = {kind: [measure(f"{kind}_{size}mb") for size in sizes] for kind in kinds}
    print(f"`{command[1]}`: wall seconds / CPU seconds / peak MB\n")
    rows = [[kind, *map(str, pair)] for kind, pair in costs.items()]
    print_table([["Kind", *(f"{size:,} MB" for size in sizes)], *rows])
    return [cost for pair in costs.values() for cost in pair]


def _find_worst(values: Iterable[float]) -> float:
    return max(values, key=lambda value: math.inf if math.isnan(value) else value)
