import pytest

from benchmarks.corpus.real import Unavailable, real
from tests.runtime.support import require_gpu


@pytest.fixture(autouse=True)
def _gpu():
    require_gpu()


@pytest.fixture
def real_model():
    def fetch(name):
        try:
            return real(name).path
        except Unavailable as problem:
            pytest.skip(str(problem))

    return fetch
