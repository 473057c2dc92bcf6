"""The back end for NVIDIA GPUs. Its `ops` module imports Triton, so `opening` imports it only on demand."""
