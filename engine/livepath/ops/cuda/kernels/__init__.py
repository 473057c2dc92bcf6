"""Triton kernels. Grids depend only on shapes, so that a captured graph can replay any step."""
