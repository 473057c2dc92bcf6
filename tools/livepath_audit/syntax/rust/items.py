"""The names of Rust's items, and the items that a macro call wraps."""

import re

from livepath_audit.syntax.model import DefinitionKind
from livepath_audit.syntax.native.nodes import Syntax, field, part, parts, text
from livepath_audit.syntax.rust.grammar import Fragment, parse_code

RECORDS = {"struct_item": "struct", "union_item": "union", "enum_item": "enum", "trait_item": "trait"}
ITEMS = frozenset(
    {*RECORDS, "function_item", "impl_item", "mod_item", "use_declaration", "const_item", "static_item"}
    | {"type_item", "macro_definition", "foreign_mod_item", "extern_crate_declaration"}
)
DEFINITIONS: dict[str, DefinitionKind] = {
    **dict.fromkeys((*RECORDS, "impl_item", "type_item", "associated_type"), "type"),
    **dict.fromkeys(("function_item", "function_signature_item"), "function"),
    **dict.fromkeys(("const_item", "static_item"), "variable"),
    **dict.fromkeys(("field_declaration", "enum_variant"), "field"),
    "mod_item": "namespace",
    "macro_definition": "macro",
}


def segments(syntax: Syntax | None) -> tuple[str, ...]:
    """The names in a path such as `a::B<T>::c`."""
    if syntax is None:
        return ()
    if syntax.type in ("scoped_identifier", "scoped_type_identifier"):
        return (*segments(field(syntax, "path")), text(field(syntax, "name")).removeprefix("r#"))
    if syntax.type.startswith("generic_"):
        return segments(field(syntax, "type") or field(syntax, "function"))
    return (text(syntax).removeprefix("r#"),)


def item_name(item: Syntax) -> str:
    """An `impl` block goes by the last name of its type."""
    if item.type == "impl_item":
        return re.sub(r"^.*(?:::|\s|&)", "", text(field(item, "type")).partition("<")[0])
    return text(field(item, "name")).removeprefix("r#")


def wrapped_items(macro: Syntax) -> tuple[list[Fragment], bool]:
    """The plain items that a macro such as `cfg_if!` or `thread_local!` is given, and whether that is all."""
    tokens = part(macro, "token_tree")
    blocks = [tokens] if tokens else []
    if segments(field(macro, "macro"))[-1:] == ("cfg_if",):
        blocks = [each for each in parts(tokens) if text(each).startswith("{")]
    found: list[Fragment] = []
    for block in blocks:
        root = parse_code(re.sub(r"\b(static\s+)ref\b", r"\1   ", text(block)[1:-1]))
        if root.has_error or not any(each.type in ITEMS for each in parts(root)):
            return found, False
        found.append(Fragment(root, block, block.start_byte + 1))
    return found, True
