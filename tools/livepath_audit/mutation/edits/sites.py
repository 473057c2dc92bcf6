"""Finds what a mutation's site means: a part of a file, and the calls or guards in it."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from livepath_audit.errors import UsageError
from livepath_audit.mutation.edits.files import WorkingTree
from livepath_audit.mutation.model import DeleteCall, DisableGuard, Site
from livepath_audit.syntax.comments import without_comments
from livepath_audit.syntax.model import Call, Definition, Files, Guard, ParsedFile, Rewrite
from livepath_audit.syntax.names import FileNames, ends_with, last_part, name_parts

Item = TypeVar("Item", Call, Guard)
# The kinds that are guards wherever they stand.
_SURE = ("refusal", "scope")
# Reports print a guard on one line, and may change its quotes and drop brackets that it does not need.
_LAYOUT = re.compile(r"""\.\.\.|[\s'"(),\\]""")


def find_definitions(file: ParsedFile, site: Site, project: Files) -> list[Definition]:
    """The definitions that a site's symbol names, or an empty list if it names the file's own code.

    Overloads give several. A function or a type wins over a variable or a field of the same name.
    """
    symbol = site.symbol or ""
    everything = FileNames(file, project, lambda each: each.has_body)
    if everything.is_only_module(symbol):
        return []
    found = FileNames(file, project, _holds_code).find(symbol) or everything.find(symbol)
    if len({name_parts(each.name) for each in found}) > 1:
        raise UsageError(f"{site}: ambiguous; say which of {', '.join(sorted({e.name for e in found}))}")
    if not found and not everything.is_module(symbol):
        if FileNames(file, project).find(symbol):
            raise UsageError(f"{site}: it is declared here without a body, so there is nothing to mutate")
        close = everything.closest(symbol)
        raise UsageError(f"{site}: no such definition" + (f"; did you mean {close.name}?" if close else ""))
    return found


def _holds_code(definition: Definition) -> bool:
    return definition.has_body and definition.kind in ("function", "type", "namespace")


def _at_site(items: Sequence[Item], file: ParsedFile, site: Site, project: Files) -> list[Item]:
    if site.line is not None:
        return [item for item in items if item.span.holds_line(site.line)]
    if site.symbol is None:
        return list(items)
    if spans := [each.span for each in find_definitions(file, site, project)]:
        return [item for item in items if any(span.start <= item.span.start < span.end for span in spans)]
    return [item for item in items if item.owner == file.path]


def delete_calls(file: ParsedFile, change: DeleteCall, project: Files) -> list[Rewrite]:
    """The ways to delete the calls at a site."""
    site, callee = change.site, change.callee
    here = _at_site(file.calls, file, site, project)
    chosen = here if callee is None else _calls_to(callee, here)
    if site.line is not None:
        # A call that is named on the line wins over one that starts there, or only runs through it.
        named = [call for call in chosen if call.name_line == site.line]
        chosen = named or [call for call in chosen if call.span.line == site.line] or chosen[-1:]
    if not chosen:
        others = f"; the calls there are {_listed(here)}" if here else ""
        raise UsageError(f"{site}: no call{f' to {callee}' if callee else ''}{others}")
    if callee is None and len(chosen) > 1:
        raise UsageError(f"{site}: several calls; pick one with --callee: {_listed(chosen)}")
    return file.delete_calls(chosen)


def _calls_to(callee: str, calls: list[Call]) -> list[Call]:
    """`Pool.run` also matches `self.pool.run`, because a call is seldom written with its class."""
    wanted = name_parts(callee)
    # Calling a class runs its `__init__`.
    names = wanted[-2:] if wanted[-1:] == ("__init__",) else wanted[-1:]
    namesakes = [call for call in calls if last_part(call.callee) in names]
    return [call for call in namesakes if ends_with(name_parts(call.callee), wanted)] or namesakes


def _listed(calls: list[Call]) -> str:
    return ", ".join(dict.fromkeys(" ".join(last_part(call.callee).split())[:60] for call in calls))


def disable_guards(file: ParsedFile, change: DisableGuard, tree: WorkingTree) -> list[Rewrite]:
    """The ways to disable the guards at a site. A call that the `guards` setting names is a guard too."""
    site, text = change.site, change.text
    here = _at_site(file.guards, file, site, tree)
    calls = _guard_calls(_at_site(file.calls, file, site, tree), tree) if tree.config.guards else []
    if site.line is not None:
        guards = _guard_on_line(file, here, site.line)
        calls = [call for call in calls if site.line in (call.span.line, call.name_line)][:1]
        if calls and not any(each.span.line == site.line and each.kind in _SURE for each in guards):
            guards = []
    elif text:
        guards, calls = _holding(file, here, text), _holding(file, calls, text)
        guards = [guard for guard in guards if guard.kind != "object"] or ([] if calls else guards)
        if file.TEXT_PREFERS_EVIDENT_GUARDS:
            guards = _evident(file, guards, text) or guards
        else:
            guards = [guard for guard in guards if guard.is_evident or guard.kind == "call"] or guards
    else:
        guards = [guard for guard in here if guard.is_evident] or [g for g in here if g.kind in _SURE]
    if not (guards or calls):
        raise UsageError(f"{site}: no guard" + (f" that holds {text!r}" if text else ""))
    return file.disable_guards(guards) if guards else file.delete_calls(calls)


def _guard_calls(calls: list[Call], tree: WorkingTree) -> list[Call]:
    patterns = [last_part(pattern) for pattern in tree.config.guards]
    return [call for call in calls if any(fnmatchcase(last_part(call.callee), each) for each in patterns)]


def _guard_on_line(file: ParsedFile, around: list[Guard], line: int) -> list[Guard]:
    """The guard that starts on a line, or else the innermost one around it."""
    starting = [guard for guard in around if guard.span.line == line]
    best = min(
        starting, key=lambda g: (g.kind != "refusal", g.kind != "scope", not g.is_evident), default=None
    )
    best = best or next(reversed(around), None)
    if best is None or (best.kind == "refusal" and not best.is_evident):
        return [best] if best else []
    # The `raise` or `abort()` that ends a conditional stands for that conditional.
    outer = [each for each in around if each.is_evident and _ends_with(file, each, best)]
    return outer[-1:] or [best]


def _ends_with(file: ParsedFile, outer: Guard, inner: Guard) -> bool:
    if not (outer.span.start < inner.span.start and inner.span.end <= outer.span.end):
        return False
    rest = file.source[inner.span.end : outer.span.end].decode()
    return not re.search(r"\w", "".join(file.normalize(rest)))


def _evident(file: ParsedFile, holding: list[Guard], text: str) -> list[Guard]:
    """The evident guards, unless they hold the text only because a guard inside them starts with it."""
    start = _LAYOUT.sub("", text)
    named = [
        g for g in holding if g.kind in _SURE and _without_layout(file, file.code(g.span)).startswith(start)
    ]
    evident = [guard for guard in holding if guard.is_evident]
    are_around = all(any(each.span.holds_line(inner.span.line) for inner in named) for each in evident)
    return named if named and evident and are_around else evident


def _holding(file: ParsedFile, items: list[Item], text: str) -> list[Item]:
    """The items whose lines hold the text, either exactly or as a report would print them."""
    code = [(each, "\n".join(file.lines[each.span.line - 1 : each.span.end_line])) for each in items]
    if exact := [item for item, lines in code if text in lines]:
        return exact
    code = [(item, _without_layout(file, lines)) for item, lines in code]
    for printed in (re.sub(r"^unless ", "if ", text), re.sub(r"^(?:if|unless|case|with) ", "", text)):
        wanted = _LAYOUT.sub("", printed)
        if wanted and (found := [item for item, lines in code if wanted in lines]):
            return found
    return []


def _without_layout(file: ParsedFile, code: str) -> str:
    return _LAYOUT.sub("", without_comments(code, file.path))
