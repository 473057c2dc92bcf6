import openai
import pytest
import torch

from tests.engine.checkpoints import SMOL, copy_with_weights, save_llama
from tests.engine.probes import serving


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
    ]
    with serving("livepath", "serve", folder, *flags) as url:
        yield url
