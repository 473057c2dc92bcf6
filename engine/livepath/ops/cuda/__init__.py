"""The back end for NVIDIA cards. Importing `ops` imports Triton, so `opening` does that only when it must."""
