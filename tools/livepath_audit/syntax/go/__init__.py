"""Go, read without a toolchain."""

from livepath_audit.syntax.go.file import File

__all__ = ["File"]
