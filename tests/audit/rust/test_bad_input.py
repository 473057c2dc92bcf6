import pytest

MAIN = "fn live() {}\nfn dead() {}\nfn main() { live(); }\n"
VERDICTS = {"crate::live": "production", "crate::dead": "unreached", "crate::main": "production"}
# The body of a `main` that calls `far`.
STRAINS = {
    "parentheses": "(" * 900 + "far()" + ")" * 900,
    "a long sum": "far()" + " + 1" * 5000,
    "else if": "if a == 1 {} else " * 2000 + "{ far() }",
    "closures": "run(" + "|| " * 2000 + "far())",
    "cycles": "macro_rules! a { () => { b!() } } macro_rules! b { () => { a!(); far() } }"
    " type T = T; use c as d; use d as c; a!(); let t: T = c();",
    "a syntax error": "let = ; @ far();",
}


@pytest.mark.parametrize("name", STRAINS)
def test_strained_code_still_reaches_its_callee(repo, name):
    source = f"fn far() {{}}\nfn main() {{ {STRAINS[name]} }}"
    assert repo.write({"main.rs": source}).verdicts()["crate::far"] == "production"


@pytest.mark.parametrize(
    ("content", "cause"),
    [("(" * 1001, "nested more than 1000 deep"), ("fn f() {\n  if x {\n", "syntax error near line")],
    ids=["brackets", "truncated"],
)
def test_an_unreadable_file_is_listed_and_the_run_goes_on(repo, content, cause):
    (skipped,) = repo.write({"main.rs": "mod bad;\n" + MAIN, "bad.rs": content}).report()["skipped"]
    assert skipped["path"] == "bad.rs"
    assert cause in skipped["cause"]
    assert repo.verdicts().items() >= VERDICTS.items()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_file_reads_the_same_however_it_was_saved(repo, encoding):
    symbols = repo.write({"main.rs": ("// café\n" + MAIN).replace("\n", "\r\n").encode(encoding)}).symbols()
    assert {name: each["verdict"] for name, each in symbols.items()} == VERDICTS
    assert symbols["crate::dead"]["line"] == 3
