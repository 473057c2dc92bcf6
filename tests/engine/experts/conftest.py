import gc

import pytest


@pytest.fixture(scope="module", autouse=True)
def collected():
    """An engine writes its last line when it is collected, which must not be during another module's test."""
    yield
    gc.collect()
