"""Livepath beside llama.cpp, OpenVINO and transformers. `make bench` runs it."""
