import threading

import pytest

from tests.engine.checkpoint.fake_hub import FakeHub


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    """A stand-in for the Hub with an empty cache, which this process's client is pointed at too."""
    from huggingface_hub import constants, hf_api

    cache = tmp_path_factory.mktemp("home") / "hub"
    server = FakeHub(cache)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(hf_api.api, "endpoint", server.url)
    yield server
    server.stop()
