"""Random models give the same results after each kind of run."""

import pytest
from differential import Worker
from judges import onnxruntime


@pytest.fixture(scope="module")
def worker():
    worker = Worker()
    yield worker
    worker.pool.shutdown()


@pytest.mark.skipif(onnxruntime.__version__.startswith("1.20"), reason="it aborts on some graphs")
@pytest.mark.parametrize("seed", range(4))
def test_no_model_gets_worse(seed, worker):
    for number in range(30):
        if failure := worker.failure(seed, number):
            pytest.fail(worker.reproducer(*failure))
