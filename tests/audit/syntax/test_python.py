"""What a Python file defines, calls and guards, and that reachability reads it the same way."""

import pytest

from livepath_audit.analysis.python.lowering import lower
from livepath_audit.errors import SourceError
from livepath_audit.syntax.python import File

SHOP = """\
import sys
LIMIT, (LOW, *REST) = 3, (1, 2)
class Till:
    order: list = sorted([], key=lambda item: item)
    def __init__(self):
        self.total = local = 0
    @property
    def due(self): return self.total
    @due.setter
    def due(self, value, check=lambda: 1):
        def inner(): return (lambda: 2) if (lambda: lambda: 3) else None
        assert value
if sys.platform == "win32":
    def drawer(): pass
else:
    def drawer(): pass
if __name__ == "__main__":
    run = lambda: drawer()
"""


def read(source):
    return File("shop.py", source.encode())


def applied(file, rewrites):
    text = file.source
    for splice in sorted(rewrites[0].splices, key=lambda each: -each.start):
        text = text[: splice.start] + splice.text.encode() + text[splice.end :]
    return text.decode()


def test_definitions_come_in_source_order_with_numbered_namesakes():
    found = [(each.id.partition("::")[2], each.kind, each.span.line) for each in read(SHOP).definitions]
    assert found == [
        *((name, "variable", 2) for name in ("LIMIT", "LOW", "REST")),
        ("Till", "type", 3),
        ("Till.order", "field", 4),
        ("Till.<lambda1>", "function", 4),
        ("Till.__init__", "function", 5),
        ("Till.total", "field", 6),
        ("Till.due", "function", 7),
        ("Till.due#2", "function", 9),
        ("Till.<lambda2>", "function", 10),
        ("Till.due.inner", "function", 11),
        ("Till.due.inner.<lambda1>", "function", 11),
        ("Till.due.inner.<lambda2>", "function", 11),
        ("Till.due.inner.<lambda2>.<lambda1>", "function", 11),
        ("drawer", "function", 14),
        ("drawer#2", "function", 16),
        ("run", "variable", 18),
        ("<lambda3>", "function", 18),
    ]


def test_reachability_has_the_same_functions():
    lowered = {(code.id, code.name) for code, _ in lower(File("shop.py", SHOP.encode())).functions}
    assert lowered == {(each.id, each.name) for each in read(SHOP).definitions if each.kind == "function"}


def test_only_a_change_of_code_changes_a_hash():
    def hashes(source):
        file = read(source)
        return {each.id: file.body_hash(each) for each in file.definitions}

    before = hashes(SHOP)
    assert hashes(SHOP.replace("\n", "  # note\n\n").replace("value, check", "value,   check")) == before
    after = hashes(SHOP.replace("assert value", "assert not value"))
    assert {key for key in before if before[key] != after[key]} == {"shop.py::Till", "shop.py::Till.due#2"}


@pytest.mark.parametrize(
    ("before", "after", "is_same"),
    [
        ('def f():\n    """Old."""\n    return (1)', 'def f(): "New."; return 1', True),
        ("def f(): return 1", "def f(): return True", False),
        ("def f(): return 1", "def f(): return '1'", False),
        ("def f(): g([a], [b, c])", "def f(): g([a, b], [c])", False),
        ("def f():\n    if a:\n        b()\n    c()", "def f():\n    if a:\n        b()\n        c()", False),
        ("def f[T: int](x: T): pass", "def f[T: str](x: T): pass", False),
        (f"def f(): return 0x{'f' * 5000}", f"def f(): return 0x{'e' * 5000}", False),
    ],
    ids=range(7),
)
def test_a_hash_tells_code_from_layout(before, after, is_same):
    old, new = read(before), read(after)
    assert (old.body_hash() == new.body_hash()) == is_same
    assert (old.body_hash(old.definitions[0]) == new.body_hash(new.definitions[0])) == is_same


@pytest.mark.parametrize(
    ("source", "line", "expected"),
    [
        ("if é := x:\n  raise E", 1, "if ((é := x) and False):\n  raise E"),
        ("if x:\n  return 1\nelse:\n  raise E", 1, "if ((x) or True):\n  return 1\nelse:\n  raise E"),
        ("if x: go()\nelif y: usage()", 2, "if x: go()\nelif ((y) and False): usage()"),
        ("match x:\n  case (1 | 2):\n    return Err(x)", 2, "match x:\n  case (1 | 2):\n    pass"),
        ("x = 'é'; assert x, 'why'", 1, "x = 'é'; pass"),
        ("with lock, open(x) as f: pass", 1, "with NO_SCOPE, open(x) as f: pass"),
        ("with (\n  a,\n  b as c,\n): pass", 3, "with (\n  a,\n  NO_SCOPE as c,\n): pass"),
        ("x = stack.enter_context(lock())", 1, "x = stack.enter_context(NO_SCOPE)"),
        ("@locked()\ndef f(): pass", 1, "@(lambda function: function)\ndef f(): pass"),
        ("def f[T](x: T): assert x", 1, "def f[T](x: T): pass"),
    ],
)
def test_a_guard_is_disabled(source, line, expected):
    file = read(source)
    guard = next(each for each in file.guards if each.span.line == line)
    expected = expected.replace("NO_SCOPE", '__import__("contextlib").nullcontext()')
    assert applied(file, file.disable_guards([guard])) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("await go(1)", "pass"),
        ("x = go(x)", "x = (x)"),
        ("y = {**go(), 1: 2}", "y = {**{}, 1: 2}"),
        ("y = [z for z in go()]", "y = [z for z in ()]"),
        ("print('é', f'{a} {go()!r}')", "print('é', f'{a} {(None)!r}')"),
        ("y = f'''é\n  {a}\n  {go(1)} {b}'''", "y = f'''é\n  {a}\n  {(None)} {b}'''"),
        ("y = (1,\n  f'''a {\n go(1)}''')", "y = (1,\n  f'''a {\n (None)}''')"),
        ("y = (f'{a}'\n  f' {go(1)}')", "y = (f'{a}'\n  f' {(None)}')"),
        ('y = t"{a["k"]} {go("k")}", h()', 'y = t"{a["k"]} {(None)}", h()'),
        ("type A[T] = list[go()]", "type A[T] = list[(None)]"),
    ],
)
def test_a_call_is_deleted(source, expected):
    file = read(source)
    assert "str" not in [call.callee for call in file.calls]
    assert applied(file, file.delete_calls([c for c in file.calls if c.callee == "go"])) == expected


@pytest.mark.parametrize(("source", "cause"), [("def f(:", "line 1"), ("x = " + "(" * 500, "too deeply")])
def test_a_file_that_cannot_be_parsed_says_why(source, cause):
    with pytest.raises(SourceError, match=cause):
        _ = read(source).definitions
