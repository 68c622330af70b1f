"""Time and memory of onnxdoctor, and the goals that they are held to.

    python -m benchmarks.speed [--only PART...] [--data FOLDER] [--clock wall|cpu]

Needs Linux or macOS. Exits 1 if a goal is missed. See docs/benchmarks/speed.md.
"""

import argparse
import sys
from pathlib import Path

from benchmarks.speed import growth
from benchmarks.speed.costs import print_table
from benchmarks.speed.peers import compare_with_peers


def main() -> int:
    parts = {
        "peers": lambda: compare_with_peers(given.data, given.clock, given.goals_only),
        "blocks": lambda: growth.measure_blocks(given.data, given.clock, given.blocks),
        "weights": lambda: growth.measure_weights(given.data),
        "logs": lambda: growth.measure_logs(given.data, given.clock),
    }
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed", description=__doc__.splitlines()[0]
    )
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--data", type=Path, default=Path(".cache/big"), help="for the models")
    parser.add_argument("--goals-only", action="store_true", help="skip peer runs no goal needs")
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall", help="for the goals")
    parser.add_argument("--blocks", type=int, default=30, help="in the smaller model of each kind")
    given = parser.parse_args()
    given.data.mkdir(parents=True, exist_ok=True)

    goals = [goal for part in given.only for goal in parts[part]()]
    rows = [[goal, f"{value:.2f}", f"{most:g}"] for goal, value, most in goals]
    print_table([[f"Goal ({given.clock} time)", "Measured", "At most"], *rows])
    return 0 if all(value <= most for _, value, most in goals) else 1


if __name__ == "__main__":
    sys.exit(main())
