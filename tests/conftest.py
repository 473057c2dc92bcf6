import os

from hypothesis import settings

# Tests run in parallel, and torch's threads spin against each other when cores are short.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="Let the tests see this machine's CUDA devices.")


def pytest_configure(config):
    # Otherwise `--device auto` would take the tests of the CPU's kernels to the GPU.
    if not config.getoption("--gpu"):
        os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1")
