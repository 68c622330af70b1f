"""The steps that `fix` rolls back on generated graphs. Each is a fault: ours, or onnxruntime's."""

import argparse
import tempfile
from collections import Counter
from itertools import compress
from pathlib import Path

from benchmarks import graphs
from benchmarks.builds import Case
from onnxdoctor.commands.fix import Validation, fix_model
from onnxdoctor.commands.fix_results import FixResult
from onnxdoctor.config.options import Options
from onnxdoctor.core.profile import BOUNDS

_COLUMNS = ("Changed", "Compared", "Rolled back")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.sweep.rollbacks", description=__doc__
    )
    parser.add_argument("--targets", nargs="+", default=["rtx", "8.6", "8.2"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    arguments = parser.parse_args()
    counts = {target: Counter[str]() for target in arguments.targets}
    for case in graphs.generate(arguments.seed, arguments.count):
        for target, count in counts.items():
            result = fix_case(case, target)
            is_changed = bool(result.changes or result.undone)
            is_compared = result.comparison.status == "same" or bool(result.undone)
            count.update(compress(_COLUMNS, (is_changed, is_compared, result.undone)))
            for each in result.undone:
                print(case.name, target, each.cause, each.reason, sep=" | ", flush=True)
    print("\n| Target | " + " | ".join(_COLUMNS) + " |\n|---|--:|--:|--:|")
    for target, count in counts.items():
        print(f"| {target} | " + " | ".join(f"{count[key]:,}" for key in _COLUMNS) + " |")


def fix_case(case: Case, target: str) -> FixResult:
    low, usual, high = (case.profile.at(bound) | case.values for bound in BOUNDS)
    options = Options((target,), min_shapes=low, opt_shapes=usual, max_shapes=high)
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "fixed.onnx")
        return fix_model(case.model, output, options, validation=Validation(build=False))


if __name__ == "__main__":
    main()
