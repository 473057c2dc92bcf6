"""Lowering the patterns of a `match` statement."""

import ast

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.lowering.expressions import lower
from livepath_audit.analysis.python.lowering.scope import Scope


def lower_pattern(scope: Scope, node: ast.pattern, subject: int) -> int | None:
    """Bind the pattern's names. Return the register of its test, if it only compares with values."""
    line = node.lineno
    if isinstance(node, ast.MatchValue):
        return scope.emit(ir.Test(scope.arm, "==", (subject, lower(scope, node.value))), line)
    if isinstance(node, ast.MatchSingleton):
        return scope.emit(ir.Test(scope.arm, "is", (subject, scope.constant(node.value))), line)
    if isinstance(node, ast.MatchOr):
        tests = [lower_pattern(scope, each, subject) for each in node.patterns]
        known = tuple(test for test in tests if test is not None)
        return None if None in tests else scope.emit(ir.Choose(scope.arm, "or", known), line)
    if isinstance(node, ast.MatchAs | ast.MatchStar):
        if node.name:
            scope.write(node.name, subject, line)
        return (
            lower_pattern(scope, node.pattern, subject)
            if isinstance(node, ast.MatchAs) and node.pattern
            else None
        )
    if isinstance(node, ast.MatchClass):
        classes = lower(scope, node.cls)
        subject = scope.emit(ir.Narrow(scope.arm, subject, classes), line)
        for name, each in zip(node.kwd_attrs, node.kwd_patterns, strict=True):
            lower_pattern(scope, each, scope.emit(ir.Attribute(scope.arm, subject, name), line))
        for at, each in enumerate(node.patterns):
            lower_pattern(scope, each, scope.emit(ir.MatchArgument(scope.arm, subject, classes, at), line))
    elif isinstance(node, ast.MatchSequence):
        for each in node.patterns:
            whole = isinstance(each, ast.MatchStar)
            lower_pattern(
                scope, each, subject if whole else scope.emit(ir.Iterate(scope.arm, subject, None), line)
            )
    elif isinstance(node, ast.MatchMapping):
        for key, each in zip(node.keys, node.patterns, strict=True):
            lower_pattern(scope, each, scope.emit(ir.Item(scope.arm, subject, lower(scope, key)), line))
        if node.rest:
            scope.write(node.rest, subject, line)
    return None
