"""The names that a JavaScript file imports and exports, and how to take one out of its list."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from livepath_audit.fix.pieces import cut
from livepath_audit.syntax.javascript.file import File
from livepath_audit.syntax.javascript.grammar import DECLARATIONS, arguments_of, string_of
from livepath_audit.syntax.model import Splice
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, first_part, parts, text


class Listed(NamedTuple):
    """`name as bound` in an import or an export, or the like with `require` and `module.exports`."""

    name: str
    bound: str
    # The specifier that it comes from. Empty for an export of the file's own.
    source: str
    is_import: bool
    node: Syntax
    statement: Syntax

    @property
    def line(self) -> int:
        return self.node.start_point[0] + 1


@lru_cache(maxsize=1024)
def listed_in(file: File) -> list[Listed]:
    return [each for statement in parts(file.root) for each in _listed(statement)]


def _is_spelt_twice(member: Syntax) -> bool:
    return member.type == "pair" and text(field(member, "key")) == text(field(member, "value"))


def _listed(statement: Syntax) -> Iterator[Listed]:
    source, inner, is_import = string_of(field(statement, "source")) or "", first_part(statement), False
    items: list[Syntax] = []
    if statement.type in ("import_statement", "export_statement") and not field(statement, "declaration"):
        is_import, value = statement.type == "import_statement", field(statement, "value")
        kinds = ("import_specifier", "export_specifier", "namespace_import", "identifier")
        items = list(descendants(statement, kinds)) if value is None or value.type == "identifier" else []
    elif statement.type in DECLARATIONS and len(parts(statement)) == 1:
        call, pattern = field(inner, "value"), field(inner, "name")
        if call and pattern and text(field(call, "function")) == "require":
            source, is_import = string_of(next(iter(arguments_of(call)), None)) or "", True
            items = parts(pattern) if pattern.type == "object_pattern" else [pattern]
    elif text(field(inner, "left")).startswith(("module.exports", "exports.")) and (
        value := field(inner, "right")
    ):
        members = parts(value) if value.type == "object" else [value]
        items = [e for e in members if e.type.endswith("identifier") or _is_spelt_twice(e)]
    for item in items:
        name = field(item, "name") or field(item, "key") or first_part(item) or item
        yield Listed(
            text(name),
            text(field(item, "alias") or field(item, "value") or name),
            source,
            is_import,
            item,
            statement,
        )


def _only_loading(listed: Listed) -> Splice:
    """The statement without its names."""
    statement = listed.statement
    source = field(statement, "source")
    kept = source or field(first_part(statement), "value") or statement
    return Splice(statement.start_byte, kept.start_byte, "import " if source else "")


def drop(file: File, gone: list[Listed], must_load: Callable[[str], bool]) -> list[Splice]:
    """A statement that loses all its names goes too, unless the file that it names must still be loaded."""
    nodes, statements, spans, splices = [each.node for each in gone], set(), [], []
    for each in gone:
        is_object = each.node.parent is not None and each.node.parent.type == "object"
        others = (
            parts(each.node.parent)
            if is_object
            else [e.node for e in listed_in(file) if e.statement == each.statement]
        )
        if all(other in nodes for other in others):
            if not (each.source and must_load(each.source)) or text(each.statement).startswith("import type"):
                statements.add(each.statement.byte_range)
            elif (bare_import := _only_loading(each)) not in splices:
                splices.append(bare_import)
            continue
        after, before = each.node.next_sibling, each.node.prev_sibling
        if (
            after
            and after.type == ","
            and (
                each.node.start_point[0] != (before or after).end_point[0]
                or any(n not in nodes for n in others[others.index(each.node) :])
            )
        ):
            spans.append((each.node.start_byte, after.end_byte))
        elif before and before.type == ",":
            splices.append(Splice(before.start_byte, each.node.end_byte, ""))
        else:
            spans.append(each.node.byte_range)
    return [*splices, *cut(file, (), [*statements, *spans])]
