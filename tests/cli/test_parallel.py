import os

import pytest

from onnxdoctor.cli import parallel
from tests.cli import pool_jobs


@pytest.fixture(autouse=True)
def two_workers(monkeypatch):
    monkeypatch.setattr(parallel, "count_cores", lambda: 2)
    monkeypatch.setattr(parallel, "MIN_ITEMS_PER_WORKER", 4)


def test_results_keep_the_order_of_the_items():
    results = parallel.map_in_order(pool_jobs.slow_echo, range(20), on_crash=str)
    assert [item for item, _ in results] == list(range(20))
    assert os.getpid() not in {process for _, process in results}


def test_little_work_starts_no_process():
    results = parallel.map_in_order(pool_jobs.slow_echo, range(6), on_crash=str)
    assert {process for _, process in results} == {os.getpid()}


def test_an_item_that_ends_its_process_costs_only_its_own_result():
    results = parallel.map_in_order(pool_jobs.fatal_for_two, range(8), on_crash=str)
    assert results == [0, 1, "2", 3, 4, 5, 6, 7]
