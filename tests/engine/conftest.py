import importlib

import pytest

from livepath import _native
from tests.engine.checkpoints import MOE, WIDE, save_llama
from tests.engine.probes import open_llm


def pytest_collection_finish(session):
    # Nearly every test needs it. `audit mutate` forks after collection, so its mutants then share one import.
    importlib.import_module("transformers.models.llama.modeling_llama")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return save_llama(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def llm(tiny):
    return open_llm(tiny)


@pytest.fixture(scope="session", params=_native.instruction_sets())
def instruction_set(request):
    return request.param


@pytest.fixture(scope="session")
def wide(tmp_path_factory):
    return save_llama(tmp_path_factory.mktemp("wide"), **WIDE)


@pytest.fixture(scope="session")
def moe(tmp_path_factory):
    return save_llama(tmp_path_factory.mktemp("moe"), **WIDE, **MOE)
