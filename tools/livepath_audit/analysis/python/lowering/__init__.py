"""Lowering: from the syntax tree of one file to its IR, in one pass over each body.

A name is resolved to a register as it is read, as in the construction of SSA form (`scope.py`). Nothing here
looks at another file, so the result can be cached by the file's content. Nothing here makes a reference
cycle either: the garbage collector is off while a tree is read, and a cycle would keep the syntax tree alive.
"""

import re

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.lowering.definitions import drop_redefined
from livepath_audit.analysis.python.lowering.scope import Scope
from livepath_audit.analysis.python.lowering.statements import lower_block
from livepath_audit.syntax.python import File

# One pattern for each keyword, because `re` finds a literal prefix many times faster than a choice.
_DECLARATIONS = [re.compile(rf"{keyword}[ \t]+((?:[\w, \t]|\\\n)+)") for keyword in ("global", "nonlocal")]


def lower(file: File) -> ir.Unit:
    statements = file.parsed.tree.body
    last_line = (statements[-1].end_lineno or 1) if statements else 1
    unit = ir.Unit(ir.Code(file.path, "", "module", ir.Positions(1, last_line)))
    declared = " ".join(names for pattern in _DECLARATIONS for names in pattern.findall(file.text))
    scope = Scope(unit, unit.body, None, frozenset(re.findall(r"\w+", declared)), file)
    lower_block(scope, statements)
    _finish(scope)
    drop_redefined(unit.bindings, unit.body, calls_matter=True)
    return unit


def _finish(outer: Scope) -> None:
    """Nested bodies are lowered last, when all the names that they can capture are known."""
    for nested in outer.deferred:
        code = nested.code
        scope = Scope(outer.unit, code, outer, outer.volatile, outer.file)
        scope.inherited_shadows, scope.mangler = nested.shadows, nested.mangler
        for position, line in enumerate(code.positions.params):
            scope.write(code.params[position].name, scope.emit(ir.Parameter(0, position), line), line)
        if not lower_block(scope, nested.statements):
            code.returns.append(ir.Source(scope.constant(None), scope.arm))
        _finish(scope)
    outer.resolve_names()
