"""The names that a Rust file imports, and how to take one out of its `use` declaration."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from livepath_audit.fix.draft import Draft, lines_with, module_name
from livepath_audit.fix.pieces import cut
from livepath_audit.syntax.model import ParsedFile, Splice
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, parts, text
from livepath_audit.syntax.registry import RUST, language_of
from livepath_audit.syntax.rust.grammar import parse_code
from livepath_audit.syntax.rust.items import segments

# A trait is used by calling its methods, which does not spell its name.
_TRAIT = re.compile(
    r"Read|Write|BufRead|Seek|FromStr|Error|Hash(er)?|Borrow\w*|Deref\w*|Rng|Itertools|Context|\w+Ext"
)


@dataclass(frozen=True)
class Use:
    name: str
    bound: str
    # The name before it in its path.
    parent: str
    is_public: bool
    node: Syntax

    @property
    def span(self) -> tuple[int, int]:
        return self.node.start_byte, self.node.end_byte


@lru_cache(maxsize=4096)
def uses_in(file: ParsedFile) -> list[Use]:
    if language_of(file.path) is not RUST:
        return []
    declarations = descendants(parse_code(file.text), ("use_declaration",))
    return [
        u for each in declarations for u in _leaves(field(each, "argument"), (), text(each).startswith("pub"))
    ]


def _leaves(node: Syntax | None, path: tuple[str, ...], is_public: bool) -> Iterator[Use]:
    if node is None or node.type == "use_wildcard":
        return
    if node.type == "use_list":
        for each in parts(node):
            yield from _leaves(each, path, is_public)
    elif node.type == "scoped_use_list":
        yield from _leaves(field(node, "list"), path + segments(field(node, "path")), is_public)
    else:
        is_renamed = node.type == "use_as_clause"
        *_, parent, name = ("", *path, *segments(field(node, "path") if is_renamed else node))
        yield Use(name, text(field(node, "alias")) if is_renamed else name, parent, is_public, node)


def drop_uses(file: ParsedFile, uses: list[Use]) -> list[Splice]:
    gone = {each.node for each in uses}
    pending = list(gone)
    for node in pending:
        parent = node.parent
        if not parent or node.type == "use_declaration" or parent in gone:
            continue
        if parent.type != "use_list" or gone.issuperset(parts(parent)):
            gone.add(parent)
            pending.append(parent)
    spans, splices = [], []
    for node in (each for each in gone if each.parent not in gone):
        first, after = node, node.next_sibling
        while first.prev_sibling and first.prev_sibling.type == "attribute_item":
            first = first.prev_sibling
        items = parts(node.parent) if node.type != "use_declaration" else []
        kept = [each for each in items if each not in gone]
        if len(kept) == 1 and node.parent and not re.search(r"\bself\b|//|/\*", text(node.parent)):
            splices.append(Splice(node.parent.start_byte, node.parent.end_byte, text(kept[0])))
        elif kept and kept[-1].end_byte < node.start_byte and "\n" not in text(node.parent):
            splices.append(Splice(kept[-1].end_byte, items[-1].end_byte, ""))
        else:
            spans.append((first.start_byte, (after if after and after.type == "," else node).end_byte))
    return [*dict.fromkeys(splices), *cut(file, (), spans)]


def loose_uses(draft: Draft, file: ParsedFile, before: str, now: str) -> list[Use]:
    """The private imports whose last use has gone. `before` and `now` are the file's code."""
    folder = file.path.removesuffix(".rs") if module_name(file.path) not in ("lib", "main") else ""
    folder = folder.removesuffix("/mod") or file.path.rpartition("/")[0]
    loose = []
    for use in uses_in(file):
        word = use.bound
        imports = sum(len(lines_with(word, text(each.node))) for each in uses_in(file) if each.bound == word)
        if use.is_public or not len(lines_with(word, now)) == imports < len(lines_with(word, before)):
            continue
        others = [draft.open(path) for path in draft.having(word)]
        # A module below this one sees its imports.
        is_inherited = any(
            each.path.startswith(f"{folder}/")
            and each is not file
            and re.search(rf"(super|crate)::(\*|\{{|{word}\b)", each.text)
            for each in others
        )
        is_trait = _TRAIT.fullmatch(word) or any(
            re.search(rf"\btrait {word}\b", each.text) for each in others
        )
        is_bound = re.search(rf"(?:\bdyn|\bimpl|\+|\b[A-Z]\w?:)\s*{word}\b", before)
        if not (is_inherited or is_trait or is_bound):
            loose.append(use)
    return loose
