import gc

import pytest

from tests.engine.checkpoints import save_llama
from tests.engine.parallel.probes import SECRET, workers


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    return save_llama(tmp_path_factory.mktemp("long"), max_position_embeddings=1 << 20)


@pytest.fixture(autouse=True)
def group_secret(monkeypatch):
    monkeypatch.setenv("LIVEPATH_DISTRIBUTED_SECRET", SECRET)


@pytest.fixture(autouse=True)
def no_worker_outlives_its_model():
    yield
    if workers():
        gc.collect()
    assert not workers()
