"""Part of `guard-lost`: a view, a class of views or a router loses its last check of who may use it.

Such a check is declared, and a framework calls it: a decorator, a dependency, a mixin or a permission.
It is known by its name. Swapping one for another loses nothing, and neither does moving it further out.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from livepath_audit.review.change import Change
from livepath_audit.review.model import Hit, Span
from livepath_audit.syntax.model import TextFile
from livepath_audit.syntax.python import File
from livepath_audit.syntax.python.nodes import first_line, last_name, nested_statements

# These are matched against a name in lower case, without its underscores.
_ACCESS = re.compile(
    r".*(login|auth|token|jwt|admin|staff|member|superuser|roles?|permissions?|scopes?|apikey)(required|only).*"
    r"|(requires?|verify|check|ensure|validate|has|is)\w*(login|auth|token|admin|staff|superuser|role|perm|scope"
    r"|apikey|access|owner|user).*|(get)?current\w*(user|admin)|auth|authenticated?|authori[sz]ed?"
    r"|userpassestest.*|csrfprotect"
)
_OPENS = re.compile(r"optional|notrequired|ornone|maybe")
_LISTS = frozenset({"dependencies", "permission_classes", "decorators", "method_decorators", "guards"})
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class _Holder(NamedTuple):
    node: ast.stmt
    checks: set[str]


def hits(change: Change, repair: str) -> Iterator[Hit]:
    files = [each for each in change.files if each.old and each.new and change.is_own(each.path)]
    files = [each for each in files if each.new and not each.new.module.is_test_code]
    versions = [(file, _holders(file.before), _holders(file.after)) for file in files]
    is_moved_out = any(
        now.checks - old[name].checks and not isinstance(now.node, _Function)
        for _, old, new in versions
        for name, now in new.items()
        if name in old
    )
    for file, old, new in () if is_moved_out or _gains_middleware(change) else versions:
        for name in (each for each in new if each in old and old[each].checks and not new[each].checks):
            node = new[name].node
            is_inlined = _checks_in([node]) - _checks_in([old[name].node]) or _raises(node) > _raises(
                old[name].node
            )
            if file.new and not is_inlined and change.is_live(file.new.function_at(node.lineno)):
                problem = f"{name} is no longer behind `{min(old[name].checks)}`"
                span = Span(file.path, first_line(node), node.end_lineno or node.lineno)
                yield Hit(file.path, node.lineno, problem, repair, name, [span])


def _gains_middleware(change: Change) -> bool:
    find = re.compile(
        r"\w*(?:Login|Auth)\w*Middleware|before_(?:app_)?request|DEFAULT_PERMISSION_CLASSES"
    ).findall
    return any(len(find(each.new_text)) > len(find(each.old_text)) for each in change.files if each.new)


def _raises(node: ast.AST) -> int:
    return sum(isinstance(each, ast.Raise) for each in ast.walk(node))


def _holders(file: TextFile | None) -> dict[str, _Holder]:
    return dict(_holders_in(file.parsed.tree, "")) if isinstance(file, File) else {}


def _holders_in(scope: ast.AST, prefix: str) -> Iterator[tuple[str, _Holder]]:
    for node in nested_statements(scope):
        inner = prefix
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                inner = f"{prefix}{node.name}."
                marks = [*node.decorator_list, *_dependencies(node)]
                yield prefix + node.name, _Holder(node, _checks_in(marks))
            case ast.ClassDef():
                inner = f"{prefix}{node.name}."
                assigned = (each for each in node.body if isinstance(each, ast.Assign))
                lists = [each.value for each in assigned if last_name(each.targets[0]) in _LISTS]
                yield (
                    prefix + node.name,
                    _Holder(node, _checks_in([*node.decorator_list, *node.bases, *lists])),
                )
            case ast.Assign([subject], ast.Call() as call) | ast.Expr(ast.Call(_, [subject, *_]) as call):
                lists = [each.value for each in call.keywords if each.arg in _LISTS]
                if re.search(r"(?i)router|fastapi|litestar", last_name(call)):
                    yield (
                        f"{prefix}{last_name(call)}({ast.unparse(subject)})",
                        _Holder(node, _checks_in(lists)),
                    )
        yield from _holders_in(node, inner)


def _dependencies(function: _Function) -> list[ast.AST]:
    """What a decorated function's parameters ask a framework for."""
    arguments = function.args
    defaults = (each for each in (*arguments.defaults, *arguments.kw_defaults) if isinstance(each, ast.Call))
    annotations = (each.annotation for each in (*arguments.args, *arguments.kwonlyargs) if each.annotation)
    return [*defaults, *annotations] if function.decorator_list else []


def _checks_in(nodes: Sequence[ast.AST]) -> set[str]:
    parts = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name | ast.Attribute))
    return set(filter(names_access, map(last_name, parts)))


def names_access(name: str, *more: re.Pattern[str]) -> bool:
    plain = name.lower().replace("_", "")
    return any(each.fullmatch(plain) for each in (_ACCESS, *more)) and not _OPENS.search(plain)
