"""What a C++ or Rust file says about itself, and that `mutate` finds all that `reachability` lists."""

import textwrap
from pathlib import Path

import pytest

from livepath_audit.mutation.edits import mutants_of
from livepath_audit.mutation.edits.files import WorkingTree
from livepath_audit.mutation.edits.sites import find_definitions
from livepath_audit.mutation.model import DisableGuard, Site
from livepath_audit.syntax.registry import parse_file
from tests.audit.annotated import files_of, programs_in

PROGRAMS = {
    f"{language} {title}": files_of(program, first)
    for language, first in (("cpp", "src/main.cpp"), ("rust", "src/main.rs"))
    for title, program in programs_in(Path(__file__).parents[1] / language / "programs").items()
}
SHOP = {
    "shop.cpp": """
        #define OPEN namespace shop {
        #define GETTER(name) int get_##name() { return name; }
        OPEN
        // café
        class API Till {
          int total = 0;
          GETTER(total)
          friend bool operator<(Till a, Till b) { return less(a, "é", b); }
          ~Till();
        };
        typedef struct { int x; } Point;
        enum Coin { penny };
        template <class T>
        T twice(T x) { struct Local { void run() {} }; return [&] { return add(x, x); }(); }
        }
        #if WIDE
        long size(long a) {
        #else
        int narrow(int a) {
        #endif
          return a; }
        TEST(Till, Rings) { ring(); }
        """,
    "shop.rs": """
        // café
        pub struct Till { total: i32 }
        impl<T> Ring<T> for Till {
            #[inline]
            fn r#ring(&self) { each(|x| println!("é{}", add(x))); }
        }
        cfg_if! { if #[cfg(unix)] { fn open() { assert!(ready()); } } }
        mod inner { const PENNY: i32 = 1; }
        """,
}


def parsed(path, code):
    return parse_file(path, textwrap.dedent(code).lstrip("\n").encode())


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (
            "shop.cpp",
            "OPEN:1 GETTER:2 shop:3 shop.Till:5 shop.Till.total:6 shop.Till.get_total:7 shop.operator<:8"
            " shop.Till.~Till:9 shop.Point:11 shop.Point:11 shop.Point.x:11 shop.Coin:12 shop.Coin.penny:12"
            " shop.twice:13 shop.twice.Local:14 shop.twice.Local.run:14 shop.twice.<lambda>:14 size:17"
            " narrow:19 Till.Rings:22",
        ),
        (
            "shop.rs",
            "Till:2 Till.total:2 Till:3 Till.ring:4 Till.ring.<lambda>:5 open:7 inner:8 inner.PENNY:8",
        ),
    ],
)
def test_definitions(path, expected):
    assert [
        f"{each.name}:{each.span.line}" for each in parsed(path, SHOP[path]).definitions
    ] == expected.split()


@pytest.mark.parametrize(
    ("path", "callee", "code", "owner"),
    [
        ("shop.cpp", "less", 'less(a, "é", b)', "shop.operator<"),
        ("shop.cpp", "add", "add(x, x)", "shop.twice.<lambda>"),
        ("shop.rs", "add", "add(x)", "Till.ring.<lambda>"),
        ("shop.rs", "ready", "ready()", "open"),
    ],
)
def test_a_call_has_its_own_bytes_and_its_function(path, callee, code, owner):
    file = parsed(path, SHOP[path])
    (call,) = (each for each in file.calls if each.callee == callee)
    assert (file.code(call.span), call.owner) == (code, f"{path}::{owner}")


@pytest.mark.parametrize("path", SHOP)
def test_moving_code_changes_no_id_and_no_hash(path):
    def identity(file):
        hashes = [file.body_hash(each) for each in file.definitions]
        return hashes, [each.id for each in (*file.definitions, *file.calls, *file.guards)]

    moved = SHOP[path].replace("\n", "\n\n        // moved\n")
    assert identity(parsed(path, moved)) == identity(parsed(path, SHOP[path]))


@pytest.mark.parametrize("title", PROGRAMS)
def test_every_printed_name_resolves_and_every_listed_guard_has_a_mutant(repo, title):
    files, options = PROGRAMS[title]
    report, tree = repo.write(files).report(*options), WorkingTree(repo.root)
    for symbol in (each for each in report["symbols"] if each["language"] != "python"):
        found = find_definitions(tree.open(symbol["path"]), Site(symbol["path"], symbol=symbol["name"]), tree)
        assert any(each.span.holds_line(symbol["line"]) for each in found), symbol
    for guard in (each for each in report["guards"] if each["kind"] != "call"):
        assert any(each.span.line == guard["line"] for each in tree.open(guard["path"]).guards), guard
        (edit,) = mutants_of(tree, DisableGuard(Site(guard["path"], guard["line"])))[0].edits
        assert edit.after != edit.before


HEADER = """
#define TRY(x) do { if ((x) < 0) return -1; } while (0)
#define MUST(x) if (!(x)) stop(#x)
#define EACH(body) body; body
static void mynoreturn halt(void) { exit(3); }
void stop(const char* why);
"""


@pytest.mark.parametrize(
    ("path", "statement", "mutant"),
    [
        ("a.c", "if (n) { errx(1, 0); }", "if ((n) && 0) { errx(1, 0); }"),
        ("a.c", "if (n) go(); else stop(0);", "if ((n) || 1) go(); else stop(0);"),
        ("a.c", "if (n) halt();", "if ((n) && 0) halt();"),
        ("a.c", "if (n) return 0; else abort();", "if ((n) || 1) return 0; else abort();"),
        ("a.c", "switch (n) { case 1: abort(); }", "switch (n) { case 1: if (1) { break; } abort(); }"),
        ("a.c", "TRY(work());", "do { if (((work()) < 0) && 0) return -1; } while (0);"),
        ("a.c", "MUST(n > 1);", 'if ((!(n > 1)) && 0) stop("n > 1");'),
        ("a.c", "EACH(if (n) abort());", "if ((n) && 0) abort(); if ((n) && 0) abort();"),
        (
            "a.cpp",
            "EACH([&] { if (n /* é */ > 1) throw 1; }());",
            "EACH([&] { if ((n /* é */ > 1) && 0) throw 1; }());",
        ),
        ("a.cpp", "Lock held(n); held.wait();", "Lock &held = *new Lock(n); held.wait();"),
        ("a.cpp", "auto held = lock(); held.wait();", "auto &held = *new auto(lock()); held.wait();"),
        (
            "a.rs",
            "let held = lock(); held.wait();",
            "let held = ::core::mem::ManuallyDrop::new(lock()); held.wait();",
        ),
        (
            "a.rs",
            "match n { 0 => panic!(), _ => 1 };",
            "match n { 0 => { if false { panic!() } else { Default::default() } }, _ => 1 };",
        ),
        (
            "a.rs",
            "let Some(x) = n else { return Err(1) };",
            "let Some(x) = n else { if false { return Err(1) } else { return Ok(Default::default()) } };",
        ),
        ("a.rs", "wrap!({ if n { panic!() } });", "wrap!({ if (n) && false { panic!() } });"),
        ("a.rs", "check! { n } go();", "if false { check! { n } } go();"),
    ],
)
def test_the_mutant_of_a_guard(repo, path, statement, mutant):
    head = "fn f() {" if path.endswith(".rs") else '#include "a.h"\nint f(int n) {'
    repo.write(
        {
            "a.h": HEADER,
            "stop.c": "void stop(const char* why) { puts(why); abort(); }",
            "check.rs": "macro_rules! check { ($x:expr) => { if !$x { panic!() } } }",
            path: f"{head}\n{statement}\n}}\n",
        }
    )
    line = head.count("\n") + 2
    (edit,) = mutants_of(WorkingTree(repo.root), DisableGuard(Site(path, line)))[0].edits
    assert edit.after.decode() == f"{head}\n{mutant}\n}}\n"


def test_a_macro_that_only_decorates_a_function_is_no_guard(repo):
    code = "#define ASSERT_LOCKED()\nvoid held() ASSERT_LOCKED() {}\nint main() { held(); }\n"
    assert repo.write({"a.cpp": code}).report()["guards"] == []


@pytest.mark.parametrize(
    ("statement", "is_guard"),
    [
        ("n = SSL_VERIFY_NONE;", False),
        ("if (n == SSL_VERIFY_NONE) n++;", False),
        ("use(SSL_VERIFY_NONE);", False),
        ("CHECK_READY;", True),
        ("if (n) CHECK_READY;", True),
        ("assert(n < MOST);", True),
        ("TORCH_CHECK(n < MOST, 1);", True),
    ],
)
def test_a_constant_neither_makes_a_guard_nor_hides_one(repo, statement, is_guard):
    macros = "#define SSL_VERIFY_NONE 0\n#define MOST 8\n#define CHECK_READY ready()\n"
    report = repo.write({"a.c": f"{macros}int main(int n) {{\n{statement}\n}}\n"}).report()
    assert [(each["line"], each["text"]) for each in report["guards"]] == [(5, statement[:-1])] * is_guard
    if is_guard:
        (edit,) = mutants_of(WorkingTree(repo.root), DisableGuard(Site("a.c", 5)))[0].edits
        assert "if (0)" in edit.after.decode()


@pytest.mark.parametrize(
    ("statement", "fallback"),
    [
        ("let held = lock(); held", "let held = ({ if true { extern crate std as audit_std;"),
        ("finish!(n);", "{ if false { finish!(n); } else { return Ok(Default::default()) } }"),
    ],
)
def test_a_guard_whose_value_is_needed_has_a_second_mutant(repo, statement, fallback):
    macro = "macro_rules! finish { ($n:expr) => { if $n { return Err(1) } return Ok(2) } }"
    repo.write({"a.rs": f"fn f() -> T {{\n{statement}\n}}\n{macro}\n"})
    second = mutants_of(WorkingTree(repo.root), DisableGuard(Site("a.rs", 2)))[1]
    assert fallback in second.edits[0].after.decode()
    assert second.caveat
