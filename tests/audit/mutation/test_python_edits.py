"""What each kind of mutation does to Python source. Mutants are run, not compared as text."""

import pytest

from tests.audit.mutation.conftest import PYTHON, THE_CALL, VERIFY, commit, git

PRELUDE = """import asyncio, contextlib
calls = []
def f(*arguments):
    calls.append("f")
    return arguments
async def af():
    calls.append("f")
@contextlib.contextmanager
def scope():
    calls.append("f")
    yield
def deco(*_):
    calls.append("f")
    return lambda function: function
"""
# Exit 0 if the call happened, 9 if all went well without it.
JUDGE = f"{PYTHON} -c 'import subject; subject.main(); raise SystemExit(0 if subject.calls else 9)'"


def status(repo, mutate, body, option, *more):
    """Mutates the line of `body` that is marked with a comment."""
    source = PRELUDE + "def main():\n" + "".join(f"    {row}\n" for row in body.split("\n"))
    repo.write({"subject.py": source})
    line = next(number for number, row in enumerate(source.split("\n"), 1) if row.endswith("#"))
    return mutate(option, f"subject.py:{line}", *more, command=JUDGE)["mutant"]["exit_status"]


@pytest.mark.parametrize(
    ("body", "callee"),
    [
        ("if True: f(); pass #", "f"),
        ("x = f() #", "f"),
        ("return f(\n    1, #\n)", "f"),
        ("x = 3\nx = f(x) #\nassert x", "f"),
        ("for x in f(): pass #", "f"),
        ("[x for x in f()] #", "f"),
        ("print(*f()) #", "f"),
        ("print(f'{f()}', f(1)) #", "f"),
        ("[] or not f() #", "f"),
        ("def g():\n    yield from f() #\nlist(g())", "f"),
        ("with scope(): #\n    pass", "scope"),
        ("async def g():\n    x = await af() #\nasyncio.run(g())", "af"),
        ("@deco(1) #\ndef g(): pass\ng()", "deco"),
        ("@deco #\ndef g(*_): pass\ng(1)", "deco"),
        ("(calls\n    .copy()\n    .append(f())) #", "f"),
    ],
)
def test_a_deleted_call_leaves_code_that_runs(repo, mutate, body, callee):
    assert status(repo, mutate, body, "--call", "--callee", callee) == 9


def caught(guard):
    rows = "".join(f"    {row}\n" for row in guard.split("\n"))
    return f"try:\n{rows}except BaseException:\n    f()"


@pytest.mark.parametrize(
    "body",
    [
        caught("if 1 < 2: #\n    raise ValueError"),
        caught("if (n := 1) or n:\n    raise ValueError( #\n    )\nn + 1"),
        caught("if 2 < 1: #\n    pass\nelse:\n    raise ValueError"),
        caught("if 2 < 1:\n    pass\nelif (1 <\n    2): #\n    exit(1)"),
        caught("if 1:\n    assert 0, 'no' #\n    return"),
        caught("raise ValueError #"),
        "with scope(), contextlib.nullcontext(1) as one: #\n    assert one",
        "f() #",
    ],
)
def test_a_disabled_guard_lets_the_code_go_on(repo, mutate, body):
    assert status(repo, mutate, body, "--guard") == 9


def test_several_calls_need_a_callee(repo):
    done = repo.write({"a.py": "print(len(x), y.pop())\n"}).run("mutate", "--call", "a.py:1", "--", "true")
    assert (done.exit_code, "--callee: print, len, pop" in done.stderr) == (2, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_encoding_and_line_ends_are_kept(shop, mutate, encoding):
    header = "# coding: latin-1\n" if encoding == "latin-1" else "#\n"
    source = f"{header}from shop.rules import check_stock\n"
    source += "class A:\n\tdef f(é, *a):\n\t\tcheck_stock(*a)\nplace = A().f"
    shop.write({"shop/orders.py": source.replace("\n", "\r\n").encode(encoding)})
    expected = source.replace("check_stock(*a)", "pass").replace("\n", "\r\n").encode(encoding)
    shop.write({"expected": expected})
    result = mutate(*THE_CALL, command=f"{VERIFY} || {{ cmp expected shop/orders.py && exit 9; }}")
    assert result["mutant"]["exit_status"] == 9


def test_replace_takes_whole_tokens_and_values_that_look_like_options(repo, mutate):
    repo.write({"subject.py": "def f(x):\n    return max(x, 0) <= 5 < ++9\n"})
    command = f"{PYTHON} -c 'import subject; assert subject.f(1)'"
    assert "<= 5 > ++9" in mutate("--replace", "subject.py:2", "<", ">", command=command)["diff"]
    assert "max(7, 0)" in mutate("--replace", "subject.py:2", "x", "7", command=command)["diff"]
    assert "< --9" in mutate("--replace", "subject.py:2", "++", "--", command=command)["diff"]


def test_revert_and_patch(shop, mutate, tmp_path):
    orders = shop.root / "shop/orders.py"
    wired = orders.read_text()
    orders.write_text(wired.replace("    check_stock(wanted, stock)\n", ""))
    commit()
    orders.write_text(wired)
    assert mutate("--revert", "shop/orders.py@HEAD", command=VERIFY)["outcome"] == "red"

    file = tmp_path / "unwire.patch"
    git("diff", "-R", f"--output={file}")
    text = "# mutant: unwire the rule\n" + file.read_text()
    for saved in (text.encode(), text.replace("\n", "\r\n").encode("utf-16")):
        file.write_bytes(saved)
        assert mutate("--patch", str(file), command=VERIFY)["outcome"] == "red"


def test_reverting_a_new_module_breaks_its_importers(shop, mutate):
    rules = (shop.root / "shop/rules.py").read_bytes()
    (shop.root / "shop/rules.py").unlink()
    commit()
    shop.write({"shop/rules.py": rules})
    assert mutate("--revert", "shop/rules.py@HEAD", command=VERIFY)["outcome"] == "broken"
