import pytest


@pytest.fixture(scope="session")
def device(pytestconfig):
    """The same tests run under Triton's interpreter, or with `--card` on a card."""
    return "cuda" if pytestconfig.getoption("--card") else "triton-cpu"
