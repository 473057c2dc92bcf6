"""`construction-only-field`: a field that is stored, and that nothing reads once the object is built."""

from collections.abc import Iterator

from livepath_audit.review.change import Change
from livepath_audit.review.model import Hit, RuleResult, hit_at
from livepath_audit.review.pairing import Pair
from livepath_audit.review.values import field_reads, field_stores, fields_read
from livepath_audit.syntax.tree import Function, Node

_REPAIR = "Make it a local of the constructor, or use it where it was meant to be used"


def check(change: Change) -> RuleResult:
    earlier = [*(pair.old for pair in change.edited if pair.old), *change.removed]
    was_read = {name for function in earlier for name in fields_read(function)}
    examined = RuleResult(0, [])
    for pair in change.pairs:
        if pair.new.is_constructor and not pair.new.is_test_code and change.is_own(pair.new.file.path):
            fields = _touched_fields(pair, was_read)
            examined.count += len(fields)
            examined.hits += [hit for name, hit in fields.items() if name not in change.index.fields_read]
    return examined


def _touched_fields(pair: Pair, was_read: set[str]) -> dict[str, Hit]:
    """A hit for each field of an edited constructor, and for each field that edited code used to read."""
    constructor, found = pair.new, {}
    stored_before = {name for name, _, _ in _stores(pair.old)} if pair.old else set()
    read, owner = set(field_reads(constructor)), constructor.name.rpartition(".")[0] or constructor.name
    for name, holder, node in _stores(constructor):
        is_new = (name not in stored_before and not pair.is_only_renamed) or name in was_read
        if (is_new or pair.is_edited) and not name.endswith("__"):
            when = "read only during construction" if name in read else "never read"
            found[name] = hit_at(
                holder, node, f"the field `{name}` of {owner} is stored, but {when}", _REPAIR
            )
            found[name].is_new = is_new
    return found


def _stores(constructor: Function) -> Iterator[tuple[str, Function, Node]]:
    """The fields that a constructor sets, and a dataclass's fields if its `__post_init__` reads them."""
    yield from ((name, constructor, node) for name, node in field_stores(constructor))
    if constructor.short_name == "__post_init__":
        module, read = constructor.file.module, set(field_reads(constructor))
        for owner in (each for each in module.find("class") if each.text in constructor.name.split(".")):
            fields = (each.children[0] for each in owner.children if each.kind in ("declare", "assign"))
            yield from ((each.text, module, each) for each in fields if each.text in read)
