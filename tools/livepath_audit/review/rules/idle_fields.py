"""`construction-only-field`: a field that is stored, and that nothing reads once the object is built."""

from collections.abc import Iterator

from livepath_audit.review.change import Change
from livepath_audit.review.fields import field_reads, field_stores, fields_read
from livepath_audit.review.model import Examined, hit_at
from livepath_audit.review.syntax.tree import Function, Node

_REPAIR = "Make it a local of the constructor, or use it where it was meant to be used"


def check(change: Change) -> Examined:
    earlier = [*(pair.old for pair in change.edited if pair.old), *change.removed]
    was_read = {name for function in earlier for name in fields_read(function)}
    examined = Examined(0, [])
    for pair in change.pairs:
        constructor = pair.new
        if (
            not constructor.is_constructor
            or constructor.is_test_code
            or not change.is_own(constructor.file.path)
        ):
            continue
        stores = {name: (holder, node) for name, holder, node in _stores(constructor)}
        stored_before = {name for name, _, _ in _stores(pair.old)} if pair.old else set()
        is_renaming = len(stores) == len(stored_before) and pair.is_only_renamed
        for name, (holder, node) in stores.items():
            is_new = (name not in stored_before and not is_renaming) or name in was_read
            if not (is_new or pair.is_edited):
                continue
            examined.count += 1
            if name not in change.index.fields_read and not name.endswith("__"):
                when = "read only during construction" if name in field_reads(constructor) else "never read"
                owner = constructor.name.rpartition(".")[0] or constructor.name
                hit = hit_at(holder, node, f"the field `{name}` of {owner} is stored, but {when}", _REPAIR)
                hit.is_new = is_new
                examined.hits.append(hit)
    return examined


def _stores(constructor: Function) -> Iterator[tuple[str, Function, Node]]:
    """With the fields that a dataclass declares, if its `__post_init__` reads them."""
    yield from ((name, constructor, node) for name, node in field_stores(constructor))
    if constructor.short_name == "__post_init__":
        module, read = constructor.file.module, set(field_reads(constructor))
        for owner in (each for each in module.find("class") if each.text in constructor.name.split(".")):
            fields = (each.children[0] for each in owner.children if each.kind in ("declare", "assign"))
            yield from ((each.text, module, each) for each in fields if each.text in read)
