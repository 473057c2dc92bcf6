"""NumPy and Numba."""

from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, words


class NumPy(Framework):
    library = Library(
        data_packages=words("numpy"),
        transparent=words("jit njit"),
        data_types=words("ndarray"),
    )
