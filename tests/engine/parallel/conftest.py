import gc

import pytest

from tests.engine.parallel.probes import workers


@pytest.fixture(autouse=True)
def no_worker_outlives_its_model():
    yield
    if workers():
        gc.collect()
    assert not workers()
