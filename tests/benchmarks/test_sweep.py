"""The sweep of `benchmarks/sweep`. It watches the registry, so it runs in a process of its own."""

from benchmarks.isolated import Isolated
from benchmarks.sweep.runner import Subject, sweep
from tests.transforms.harness import one_node, sample


def test_it_reaches_a_rewrite_and_finds_it_exact():
    model, feed = one_node("CumSum", sample(3, 5), 1, reverse=1)
    with Isolated(seconds=300) as worker:
        tally = worker.call(sweep, Subject("CumSum", model, feed, ("7.2",)), 9)
    assert tally.feeds > 9 and not tally.differences
    assert tally.reached == {"decompose_cumulative (CumProd)"}
