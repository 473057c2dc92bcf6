"""Triton source. A grid depends on shapes alone, and whatever a step changes is read from tensors."""
