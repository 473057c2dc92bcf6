"""C, C++ and CUDA, read without a build. `preprocessor.py` describes the way from text to tree."""

from livepath_audit.syntax.cpp.file import File

__all__ = ["File"]
