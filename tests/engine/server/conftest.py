import os
from types import SimpleNamespace

import httpx
import openai
import pytest
import torch

from tests.engine.checkpoints import SMOL, copy_with_weights, save_llama
from tests.engine.probes import announced_url, serving, starting
from tests.engine.server.scripted import save_scripted
from tests.engine.server.talking import FRIEND, KEY, SECOND_KEY


@pytest.fixture(scope="package")
def smol_url():
    with serving("serve", SMOL) as url:
        yield url


@pytest.fixture
def client(smol_url):
    with openai.OpenAI(base_url=f"{smol_url}/v1", api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture(scope="package")
def tiny_url(tmp_path_factory):
    """A model with a context too long to finish in a test, and whose token 0 gives NaN."""
    clean = save_llama(tmp_path_factory.mktemp("clean"), max_position_embeddings=1 << 20)
    folder = copy_with_weights(
        clean,
        tmp_path_factory.mktemp("nan"),
        lambda weights: weights["model.embed_tokens.weight"][0].fill_(torch.nan),
    )
    flags = [
        "--served_model_name",
        "tiny",
        "--max-num-seqs=2",
        "--max-model-len",
        "500k",
        "--max-request-bytes",
        "4M",
        "--threads=1",
    ]
    with serving("livepath", "serve", folder, *flags) as url:
        yield url


@pytest.fixture(scope="package")
def scripted(tmp_path_factory):
    return save_scripted(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="package")
def reciter(scripted):
    """A server on the scripted model, with keys."""
    flags = f"--served-model-name reciter alias --api-key {KEY} {SECOND_KEY} --enable-log-requests --port 0"
    flags += f' --allowed-origins ["{FRIEND}"] --allowed-hosts proxy.test --max-model-len 100k --threads 1'
    with starting("serve", scripted, *flags.split(), env=os.environ | {"VLLM_API_KEY": "unused"}) as started:
        yield SimpleNamespace(url=announced_url(*started), read_log=started[1])


@pytest.fixture(scope="package")
def http(reciter):
    with httpx.Client(base_url=reciter.url, headers={"x-api-key": KEY}, timeout=60) as client:
        yield client


@pytest.fixture(scope="package")
def sdk(reciter):
    """It checks every response against the SDK's own types."""
    options = {"api_key": KEY, "max_retries": 0, "_strict_response_validation": True}
    with openai.OpenAI(base_url=f"{reciter.url}/v1", **options) as client:
        yield client
