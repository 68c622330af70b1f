"""Spreading many files over processes, with the results in the order of the files.

Only the command line does this: a new process imports the main module again, which would run an
unguarded script that calls the API a second time.
"""

import os
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from onnxdoctor.cli.startup import tune_process

if TYPE_CHECKING:
    from concurrent.futures import ProcessPoolExecutor

Item = TypeVar("Item")
Result = TypeVar("Result")

# A helper process must have this much to do to repay its own start.
SECONDS_PER_HELPER = 0.6
_SECONDS_TO_JUDGE = 0.05
_SECONDS_PER_BATCH = 0.05
_MOST_HELPERS = 15


def map_in_order(
    job: Callable[[Item], Result], items: Sequence[Item], on_crash: Callable[[Item], Result]
) -> list[Result]:
    """`job` of each item. Starts alone, and takes on helpers once the pace shows that they pay.

    `job` must be picklable. `on_crash` gives the result for an item that ends a helper process.
    """
    # The first item pays for imports, so it says nothing of the pace.
    results = [job(item) for item in items[:1]]
    start = time.perf_counter()
    for timed, item in enumerate(items[1:], 1):
        results.append(job(item))
        elapsed, left = time.perf_counter() - start, len(items) - len(results)
        if elapsed < _SECONDS_TO_JUDGE:
            continue
        pace = elapsed / timed
        worth = int(pace * left / SECONDS_PER_HELPER)
        if (helpers := min(worth, left - 1, usable_cores() - 1, _MOST_HELPERS)) > 0:
            size = max(1, int(_SECONDS_PER_BATCH / pace))
            batches = [items[i : i + size] for i in range(len(results), len(items), size)]
            return results + _share(job, batches, helpers, on_crash)
    return results


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def _share(
    job: Callable[[Item], Result],
    batches: list[Sequence[Item]],
    helpers: int,
    on_crash: Callable[[Item], Result],
) -> list[Result]:
    """Helpers take batches from the front, and this process from the back."""
    from concurrent.futures import BrokenExecutor, Future

    try:
        pool = _pool(helpers)
    except (OSError, NotImplementedError):  # Some sandboxes have no semaphores.
        return [result for batch in batches for result in _run(job, batch)]
    handed_out: list[Future[list[Result]]] = []
    own: list[list[Result]] = []
    with pool:
        busy: list[Future[list[Result]]] = []
        broken = False
        while (left := len(batches) - len(handed_out) - len(own)) > 0:
            busy = [future for future in busy if not future.done()]
            if not broken and len(busy) < min(3 * helpers, left - 1):
                try:
                    busy.append(pool.submit(_run, job, batches[len(handed_out)]))
                    handed_out.append(busy[-1])
                except (BrokenExecutor, OSError):
                    broken = True
            else:
                own.append(_run(job, batches[-1 - len(own)]))
    results = []
    for batch, future in zip(batches, handed_out, strict=False):
        crashed = isinstance(future.exception(), BrokenExecutor)
        results += [_alone(job, item, on_crash) for item in batch] if crashed else future.result()
    return results + [result for batch_results in reversed(own) for result in batch_results]


def _alone(job: Callable[[Item], Result], item: Item, on_crash: Callable[[Item], Result]) -> Result:
    from concurrent.futures import BrokenExecutor

    try:
        with _pool(1) as pool:
            return pool.submit(job, item).result()
    except BrokenExecutor:
        return on_crash(item)


def _run(job: Callable[[Item], Result], batch: Sequence[Item]) -> list[Result]:
    return [job(item) for item in batch]


def _pool(helpers: int) -> "ProcessPoolExecutor":
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    return ProcessPoolExecutor(helpers, multiprocessing.get_context("spawn"), _become_helper)


def _become_helper() -> None:
    import multiprocessing
    import signal
    import threading

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    tune_process()
    # Ctrl+C reaches every process, and one message is enough.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
