"""The Python IR holds no positions, is split by function, and survives the store."""

import pickle

import pytest

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.lowering import lower
from livepath_audit.syntax.python import File

SOURCE = """\
import os
LIMIT = 3
class Till:
    total: int = 0
    def ring(self, amount=LIMIT):
        if amount < 0:
            raise ValueError(amount)
        self.last = amount
        return sorted(self.items, key=lambda item: item.price)
def main(flag=os.environ):
    Till().ring(1)
if __name__ == "__main__":
    main()
"""


def bodies(source):
    unit = lower(File("shop.py", source.encode()))
    # The text tells 1 from True.
    return {code.id: repr((code.ops, code.arms, code.returns, code.refusals)) for code in unit.bodies()}


def changed(source):
    before, after = bodies(SOURCE), bodies(source)
    return {key for key in before.keys() | after.keys() if before.get(key) != after.get(key)}


def test_moving_code_changes_no_body():
    assert changed(SOURCE.replace("\n", "  # a comment\n\n").replace("ring(1)", "ring(\n1)")) == set()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("ring(1)", "ring(True)", {"shop.py::main"}),
        ("amount < 0", "amount > 0", {"shop.py::Till.ring"}),
        ("item: item.price", "item: -item.price", {"shop.py::Till.ring.<lambda1>"}),
        ("amount=LIMIT", "amount=7", {"shop.py"}),
        ("LIMIT = 3", "def added(): pass\nLIMIT = 3", {"shop.py", "shop.py::added"}),
    ],
)
def test_an_edit_changes_only_the_bodies_that_it_touches(old, new, expected):
    assert changed(SOURCE.replace(old, new)) == expected


def test_a_stored_unit_loads_whole():
    odd = r'ODD = [..., 1j, 2**70, 99999999999999999999999, b"\xff", 1e999, "\ud800", f"\udfff{os}"]'
    unit = lower(File("shop.py", (SOURCE + odd).encode()))
    loaded = pickle.loads(pickle.dumps(unit))
    for ours, theirs in zip(unit.bodies(), loaded.bodies(), strict=True):
        assert (ours.ops, ours.positions, ours.params) == (theirs.ops, theirs.positions, theirs.params)
    ring = loaded.body.functions[loaded.body.find(ir.MakeFunction)[0].index]
    assert ring is loaded.functions[0][0]
    assert ring.owner is loaded.classes[0][0] is loaded.body.classes[0]
