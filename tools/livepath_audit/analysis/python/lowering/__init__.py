"""From one file's bytes to its `Unit`."""

from livepath_audit.analysis.python.ir import Unit
from livepath_audit.analysis.python.lowering.definitions import lower_module
from livepath_audit.syntax.python import File


def parse(path: str, source: bytes) -> Unit:
    return lower_module(File(path, source))
