"""From one file's bytes to its `Unit`."""

from livepath_audit.analysis.python.ir import Unit
from livepath_audit.analysis.python.lowering.definitions import lower_module
from livepath_audit.analysis.python.lowering.syntax import parse_tree


def parse(path: str, source: bytes) -> Unit:
    tree, text = parse_tree(source)
    return lower_module(path, tree, text)
