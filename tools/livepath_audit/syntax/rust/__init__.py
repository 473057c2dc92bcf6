"""Rust, read without a build. Macros are not expanded, but what they are given is parsed where it can be."""

from livepath_audit.syntax.rust.file import File

__all__ = ["File"]
