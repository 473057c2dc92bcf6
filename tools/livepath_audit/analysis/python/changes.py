"""From an edit to the keys of the index that it changes. A partition that has read one must run again.

The keys are those that `modules.py`, `hierarchy.py` and `index.py` note when they are asked something.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from livepath_audit.analysis.python.frameworks import KNOWN
from livepath_audit.analysis.python.hierarchy import is_special
from livepath_audit.analysis.python.index import Index
from livepath_audit.analysis.python.modules import TREE, Module
from livepath_audit.analysis.python.summary import ClassSummary, Summary


@dataclass
class Snapshot:
    """The parts of an index that depend on more than one file."""

    name_sets: dict[str, set[str]]
    # Pairs of a key and something that can be read under it.
    entries: set[tuple[str, Hashable]]

    def changes_from(self, old: "Snapshot") -> set[str]:
        keys = {key for key, _ in self.entries ^ old.entries}
        for kind, names in self.name_sets.items():
            keys |= names ^ old.name_sets[kind]
        if self.name_sets["member_names"] != old.name_sets["member_names"]:
            keys.add("all member names")
        return keys


def snapshot(index: Index) -> Snapshot:
    return Snapshot(index.name_sets(), set(_entries(index)))


def _entries(index: Index) -> Iterator[tuple[str, Hashable]]:
    for module in index.modules.root.walk():
        yield TREE, module.id
        for name, child in module.children.items():
            yield f"{module.key}:{name}", child.id
            yield f"import {name}", child.id
            yield f"import {child.stem.rpartition('/')[2]}", child.id
        starred = index.star_names.get(module, {})
        yield f"{module.key}:*", (*module.children, None, *starred)
        yield from ((f"{module.key}:{name}", source.id) for name, source in starred.items())
    for (module, key), cls in index.classes.items():
        yield f"{module.key}:{key}", cls.id
        if below := cls.subclasses():
            yield f"{module.key}:{key} subclasses", hash(tuple(each.id for each in below))
    yield from ((f"stored {cls.short_name.lower()}", cls.id) for cls in index.stored)
    for name, providers in index.fixtures.items():
        yield f"fixture {name}", tuple((module.id, key) for module, key in providers)
    yield "all protocols", tuple(cls.id for cls in index.protocols)


def changes_in(module: Module, old: Summary, new: Summary) -> Iterator[str]:
    """The keys that an edit changes within one file."""
    for name in old.bindings.keys() | new.bindings.keys():
        if old.bindings.get(name) != new.bindings.get(name):
            yield f"{module.key}:{name}"
    if list(old.bindings) != list(new.bindings):
        yield f"{module.key}:*"
    if old.exported != new.exported:
        yield f"{module.key}:__all__"
    if old.stars != new.stars:
        yield f"{module.key} stars"
    before = {each.key: each for each in old.classes}
    for each in new.classes:
        if each.key in before:
            yield from _changes_in_class(f"{module.key}:{each.key}", before[each.key], each)


def _changes_in_class(prefix: str, old: ClassSummary, new: ClassSummary) -> Iterator[str]:
    declared, declares = ([*each.members, None, *each.annotations, None, *each.fields] for each in (old, new))
    yield from {*old.annotations, *old.fields} ^ {*new.annotations, *new.fields}
    yield from old.members.keys() ^ new.members.keys()
    for name in old.members.keys() | new.members.keys():
        if old.members.get(name) != new.members.get(name):
            yield f"{prefix}.{name}"
    if declared != declares:
        yield f"{prefix}.*"
    was_special, now_special = (
        [name for name in each.members if is_special(name, KNOWN)] for each in (old, new)
    )
    if was_special != now_special:
        yield f"{prefix} special"
    if list(old.annotations.items()) != list(new.annotations.items()):
        yield f"{prefix} annotations"
