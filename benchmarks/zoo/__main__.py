"""Whether real exports become right and fast engines after one `fix`.

    python -m benchmarks.zoo export FOLDER   # needs the exporters, and not onnxdoctor
    python -m benchmarks.zoo run FOLDER      # check, fix, build and verify; exports what is missing
    python -m benchmarks.zoo peers FOLDER    # what the other tools make of the exports; no GPU
    python -m benchmarks.zoo time FOLDER     # needs a GPU that nothing else uses
    python -m benchmarks.zoo report FOLDER   # exits with 1 if a goal is missed

Each step goes on where it stopped. Optimum needs an environment of its own, as may TensorFlow:
export their models there, with --only, into the same folder.
"""

import argparse
import math
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.zoo import catalogue
from benchmarks.zoo.export import Export, write_export
from benchmarks.zoo.pool import Job, Pool
from benchmarks.zoo.results import read_results

_THREAD_LIMITS = (
    "OMP_NUM_THREADS MKL_NUM_THREADS OPENBLAS_NUM_THREADS "
    "TF_NUM_INTRAOP_THREADS TF_NUM_INTEROP_THREADS"
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.zoo",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("step", choices=("export", "run", "peers", "time", "report"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", action="append", metavar="PATTERN", help="such as 'keras_*'")
    parser.add_argument("--set", choices=catalogue.SETS)
    parser.add_argument("--target", default="rtx-1.4", help="the release that is installed")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after so long")
    parser.add_argument("--limit", type=float, default=600, help="the seconds for one job")
    parser.add_argument("--again", action="store_true", help="repeat jobs, except for exports")
    return parser.parse_args()


def list_jobs(export: Export, given: argparse.Namespace) -> Iterator[Job]:
    folder = given.folder
    if not export.is_written(folder):
        if package := export.find_missing_package():
            print(f"{export.name} is left out: {package} is not installed", flush=True)
            return
        yield Job(export.name, "export", write_export, (export, folder))
    if given.step == "run":
        from benchmarks.zoo.runner import run_variant

        for variant in export.variants:
            yield Job(export.name, variant, run_variant, (export, variant, folder, given.target))
    if given.step == "peers":
        from benchmarks.zoo import peers

        for peer in peers.list_installed():
            yield Job(export.name, peer, peers.run_peer, (export, peer, folder, given.target))


def main() -> None:
    given = parse_arguments()
    deadline, given.folder = time.monotonic() + given.seconds, given.folder.absolute()
    exports = catalogue.select(given.set, given.only) or sys.exit("No export matches.")
    if given.step == "report":
        from benchmarks.zoo.report import write_report

        text, is_met = write_report(exports, read_results(given.folder))
        print(text)
        sys.exit(not is_met)
    given.folder.mkdir(parents=True, exist_ok=True)
    if given.step == "time":
        from benchmarks.zoo.timing import Timer

        timer = Timer(given.folder, given.target, deadline, given.limit)
        timer.run(exports, given.jobs, given.again)
        return
    os.environ.update(dict.fromkeys(_THREAD_LIMITS.split(), "1"))
    results = {} if given.again else read_results(given.folder)
    jobs = [
        job
        for export in exports
        for job in list_jobs(export, given)
        if job.kind == "export" or not results.get((job.name, job.kind), {}).get("done")
    ]
    Pool(given.folder, jobs, deadline, given.limit).run(given.jobs)


if __name__ == "__main__":
    main()
