"""How many of TensorRT-RTX's real errors `explain` knows, alone and with the model."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from benchmarks.builds import CACHE, CachedBuilder, Case, get_installed_version
from benchmarks.graphs import generate
from benchmarks.predict.scoring import get_options
from benchmarks.predict.sets import GOALS, cases
from onnxdoctor.commands.explain import explain_log
from onnxdoctor.config.options import parse_options
from onnxdoctor.targets import find_release

COLUMNS = ("Rejected", "Known from the message", "With the model: a finding", "The same cause")


def measure(
    models: Iterable[Case], builder: CachedBuilder, target: str, show: bool
) -> Counter[str]:
    count: Counter[str] = Counter()
    for case in models:
        verdict = builder.verdict(case)
        if verdict.stage not in ("parse", "build"):
            continue
        log = "".join(f"[E] {error}\n" for error in verdict.error.split(" | "))
        alone = explain_log(log, None, parse_options(target=[target])).errors[0]
        joined = explain_log(log, case.model, get_options(case, verdict, target)).errors[0]
        same = joined.confirmed and joined.cause == alone.cause
        outcomes = (True, alone.kind != "unknown", joined.confirmed, same)
        count.update(column for column, holds in zip(COLUMNS, outcomes, strict=True) if holds)
        if show and not same:
            found = joined.cause if joined.confirmed else [each.rule for each in joined.findings]
            print(
                case.name,
                alone.cause,
                found,
                alone.operator,
                alone.message,
                sep="\t",
                file=sys.stderr,
            )
    return count


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.explain", description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=list(GOALS), default=list(GOALS))
    parser.add_argument("--seed", type=int, default=8101, help="of the generated graphs")
    parser.add_argument("--count", type=int, default=1000, help="how many graphs to generate")
    parser.add_argument("--data", type=Path, default=CACHE, help="where models are kept")
    parser.add_argument("--show", action="store_true", help="print each message that falls short")
    arguments = parser.parse_args()
    version = get_installed_version()
    if version is None:
        sys.exit("This benchmark needs TensorRT-RTX: install onnxdoctor with the extra `rtx`.")
    print(f"TensorRT-RTX {version}\n\n| Set | {' | '.join(COLUMNS)} |\n|---|--:|--:|--:|--:|")
    with CachedBuilder(seconds=600) as builder:
        for name in arguments.sets:
            generated = name == "generated"
            models = (
                generate(arguments.seed, arguments.count)
                if generated
                else cases(name, arguments.data)
            )
            count = measure(models, builder, find_release(version, rtx=True), arguments.show)
            print(f"| {name} | {' | '.join(str(count[each]) for each in COLUMNS)} |", flush=True)


if __name__ == "__main__":
    main()
