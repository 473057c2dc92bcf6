from functools import cache

import pytest

from livepath import LLM
from tests.engine.scripts import save_marked


@pytest.fixture(scope="session")
def speaker(tmp_path_factory):
    """Opens the model with markers in its vocabulary, once for each template and settings."""
    folder = save_marked(tmp_path_factory.mktemp("marked"))

    @cache
    def opened(template=None, **settings):
        return LLM(folder, chat_template=template, threads=1, **settings)

    yield opened
    opened.cache_clear()
