import pytest


@pytest.fixture(scope="session")
def device(pytestconfig):
    """The same tests run under Triton's interpreter, or with `--gpu` on a GPU."""
    return "cuda" if pytestconfig.getoption("--gpu") else "triton-cpu"
