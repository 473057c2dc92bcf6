"""A deleted call leaves the program as if the feature were absent, so only a test of the feature goes red."""

import pytest

from tests.audit.mutation.conftest import PYTEST, PYTHON, results

HELPERS = """import asyncio, contextlib, html
def discount(user): return 10 if user == "vip" else 0
def rebate(total): return 10 if total > 99 else 0
def rate(user): return 2 if user == "vip" else 1
def allowed(user): return user != "eve"
def is_member(user): return user == "vip"
def risk(total): return total // 100
def problem(user): return "banned" if user == "eve" else None
def clamp(low, value): return max(low, value)
def extras(user): return ["gift"] if user == "vip" else []
def split(user): return (10, "vip") if user == "vip" else (0, "")
def visible(users): return (each for each in users if each != "eve")
def limit(): return 3
def batch(n): return min(n, 100), max(0, n - 100)
def tidy(text): return text.count("!"), text.replace("!", "")
def lookup(user): return user != "eve"
async def bonus(user): return discount(user)
@contextlib.contextmanager
def sandbox(items): yield list(items)
"""
# The body of `f(x)`, the call to delete, an ordinary input, and one that needs the call.
CASES = [
    ("off = discount(x); return 50 - off", "discount", "'bob'", "'vip'"),
    ("return x - rebate(x)", "rebate", "50", "100"),
    ("factor = rate(x); return 50 * factor", "rate", "'bob'", "'vip'"),
    ("safe = html.escape(x); return '<p>' + safe", "escape", "'bob'", "'<'"),
    ("low = 0; return [clamp(low, x)]", "clamp", "5", "-5"),
    ("return ['box'] + extras(x)", "extras", "'bob'", "'vip'"),
    ("off, name = split(x); return 50 - off", "split", "'bob'", "'vip'"),
    ("x, rest = batch(x); return [x, rest]", "batch", "3", "103"),
    ("marks, text = tidy(x); return text * (marks + 1)", "tidy", "'bob'", "'bob!'"),
    ("return list(visible(x))", "visible", "['bob']", "['eve']"),
    ("return [each for each in x if allowed(each)]", "allowed", "['bob']", "['eve']"),
    ("return [each for each in x if is_member(each)]", "is_member", "['bob']", "['vip']"),
    ("return [why for each in x if (why := problem(each))]", "problem", "['bob']", "['eve']"),
    ("async def g(): return 50 - await bonus(x)\n return asyncio.run(g())", "bonus", "'bob'", "'vip'"),
    ("if not allowed(x): raise KeyError\n return 1", "allowed", "'bob'", "'eve'"),
    ("if x == 'ann' or not allowed(x): raise KeyError\n return 1", "allowed", "'ann'", "'eve'"),
    ("if allowed(x): return 1\n raise KeyError", "allowed", "'bob'", "'eve'"),
    ("assert allowed(x); return 1", "allowed", "'bob'", "'eve'"),
    ("if risk(x) > 3: raise KeyError\n return 1", "risk", "100", "900"),
    ("ok = allowed(x)\n if not ok: raise KeyError\n return 1", "allowed", "'bob'", "'eve'"),
    ("if (why := problem(x)): raise KeyError(why)\n return 1", "problem", "'bob'", "'eve'"),
    ("why = problem(x)\n if why is not None: raise KeyError(why)\n return 1", "problem", "'bob'", "'eve'"),
    ("if not is_member(x): return 0\n return 10", "is_member", "'bob'", "'vip'"),
    ("ok = lookup(x) and x != 'ann'\n if not ok: raise KeyError\n return 1", "lookup", "'bob'", "'eve'"),
    ("ok = x == 'ann' or lookup(x)\n if not ok: return None\n return 1", "lookup", "'bob'", "'eve'"),
    ("bad = not lookup(x)\n if bad: raise KeyError\n return 1", "lookup", "'bob'", "'eve'"),
    ("return x != 'ann' and lookup(x)", "lookup", "'bob'", "'eve'"),
    ("def can_read(): return lookup(x)\n return can_read()", "lookup", "'bob'", "'eve'"),
    ("return min(x, limit())", "limit", "2", "9"),
    ("return x[: limit()]", "limit", "'bob'", "'mallory'"),
    ("with sandbox(x) as own: own.append(1)\n return x if x else 'untouched'", "sandbox", None, "[]"),
]


def expected(body, argument):
    space = {}
    exec(f"{HELPERS}def f(x):\n {body}", space)
    try:
        return repr(eval(f"f({argument})", space))
    except (KeyError, AssertionError):
        return "'refused'"


@pytest.mark.parametrize("tested", [False, True])
def test_only_a_test_of_the_feature_goes_red(repo, monkeypatch, tested):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    source, tests, gate = HELPERS, "from shop import *\n", f"command = '{PYTEST}'\n"
    tests += "def ran(f, x):\n try: return f(x)\n except (KeyError, AssertionError): return 'refused'\n"
    for n, (body, callee, ordinary, telling) in enumerate(CASES):
        source += f"def f{n}(x):\n {body}\n"
        checks = [
            f"assert ran(f{n}, {x}) == {expected(body, x)}" for x in (ordinary, telling)[: 1 + tested] if x
        ]
        tests += f"def test_{n}():\n {'; '.join(checks) or f'f{n}([])'}\n"
        gate += f"[[mutations]]\ncaller = 'shop.py::f{n}'\ncallee = '{callee}'\n"
    repo.write({"shop.py": source, "test_shop.py": tests, ".agents/gates/SHOP.toml": gate})
    found = results(repo, exit_code=0 if tested else 1)
    outcomes = {case[0]: each["outcome"] for case, each in zip(CASES, found, strict=True)}
    assert outcomes == dict.fromkeys(outcomes, "red" if tested else "green")


SHOP = """
    class Till:
        total = 5


    def open_till():
        return Till()


    def prices():
        return [5]


    def total():
        return open_till().total


    def first():
        return prices()[0]


    def page():
        try:
            return 200, total()
        except Exception:
            return 500, None
"""


@pytest.mark.parametrize(
    ("mutation", "check", "runner"),
    [
        ("--call shop.py::total --callee open_till", "total() == 5", "pytest -q"),
        ("--call shop.py::total --callee open_till", "page() == (200, 5)", "pytest -q"),
        ("--call shop.py::total --callee open_till", "page() == (200, 5)", "unittest"),
        ("--call shop.py::first --callee prices", "first() == 5", "pytest -q"),
        ("--call shop.py::first --callee prices", "first() == 5", "unittest"),
        ("--replace shop.py::first prices() misspelt", "first() == 5", "pytest -q"),
        ("--replace shop.py::first prices() 1/0", "first() == 5", "unittest"),
    ],
)
def test_a_crash_of_the_stand_in_is_no_catch(shop, mutate, mutation, check, runner):
    case = f"class Case(unittest.TestCase):\n    def test(self):\n        assert {check}\n"
    shop.write({"till.py": SHOP, "test_till.py": f"import unittest\nfrom till import *\n{case}"})
    command = f"{PYTHON} -m {runner} test_till.py"
    assert (
        mutate(*mutation.replace("shop.py", "till.py").split(), command=command)["outcome"] == "inconclusive"
    )


def test_a_script_is_traced_too(repo, mutate):
    repo.write({"tool.py": "def discount(user): return 0\nprice = 50 - discount('bob')\nexit(price != 50)\n"})
    assert mutate("--call", "tool.py:2", command=f"{PYTHON} tool.py")["outcome"] == "green"


CPP = """
    static int discount(int user) { return user == 7 ? 10 : 0; }
    static bool allowed(int user) { return user != 6; }
    static int clamp(int value) { return value > 9 ? 9 : value; }
    static int* find() { static int found = 1; return &found; }
    int price(int user) { int off = discount(user); return 50 - off; }
    int read(int user) { bool ok = allowed(user); if (!ok) return -1; return 1; }
    int level(int value) { return clamp(value); }
    int first() { return *find(); }
    int main(int tested, char**) {
      if (tested > 1 && (price(7) != 40 || read(6) != -1 || level(20) != 9)) return 1;
      return price(1) != 50 || read(1) != 1 || level(5) != 5 || first() != 1;
    }
"""
RUST = """
    fn discount(user: i32) -> i32 { if user == 7 { 10 } else { 0 } }
    fn allowed(user: i32) -> bool { user != 6 }
    fn clamp(value: &str) -> String { value.replace('<', "") }
    fn find() -> Vec<i32> { vec![1] }
    fn price(user: i32) -> i32 { let off = discount(user); 50 - off }
    fn read(user: i32) -> Result<i32, i32> { if !allowed(user) { return Err(user); } Ok(1) }
    fn level(value: &str) -> String { clamp(value) }
    fn first() -> i32 { let found: Vec<i32> = find(); found[0] }
    fn main() {
        assert!(price(1) == 50 && read(1).is_ok() && level("a") == "a" && first() == 1);
        let is_tested = std::env::args().count() > 1;
        assert!(!is_tested || (price(7) == 40 && read(6).is_err() && level("<").is_empty()));
    }
"""


@pytest.mark.parametrize(
    ("name", "source", "compiler"), [("a.cpp", CPP, "c++"), ("a.rs", RUST, "rustc")], ids=["cpp", "rs"]
)
def test_compiled_code(repo, name, source, compiler):
    gate = f"build = '{compiler} {name} -o a'\n"
    calls = [("price", "discount"), ("read", "allowed"), ("level", "clamp")]
    for command, chosen in (("./a", [*calls, ("first", "find")]), ("./a tested", calls)):
        for caller, callee in chosen:
            gate += (
                f"[[mutations]]\ncaller = '{name}::{caller}'\ncallee = '{callee}'\ncommand = '{command}'\n"
            )
    found = results(repo.write({name: source, ".agents/gates/A.toml": gate}), exit_code=1)
    assert [each["outcome"] for each in found] == ["green"] * 3 + ["inconclusive"] + ["red"] * 3
