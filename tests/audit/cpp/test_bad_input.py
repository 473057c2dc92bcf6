import pytest

MAIN = "void live() {}\nvoid dead() {}\nint main() { live(); }\n"
VERDICTS = {"live": "production", "dead": "unreached", "main": "production"}
# Each calls `far` from deep inside `generated`, or beside it.
STRAINS = {
    "parentheses": "void generated() { " + "(" * 900 + "far()" + ")" * 900 + "; }",
    "a long sum": "int generated() { return far()" + " + 1" * 5000 + "; }",
    "else if": "void generated(int a) { " + "if (a == 1) {} else " * 2000 + "far(); }",
    "a table": "int table[] = {" + "0x1f," * 100_000 + "};\nvoid generated() { far(); }",
    "a macro bomb": "#define A0 far();\n"
    + "".join(f"#define A{n} A{n - 1} A{n - 1}\n" for n in range(1, 60))
    + "void generated() { A59 }",
    "cycles": '#include "generated.cpp"\n#define A B\n#define B A\nstruct S : S {};\nusing T = T;\n'
    "void generated() { A; T t; S s; far(); }",
    "a syntax error": "void generated() { int = ; @ far(); }",
    "namesakes": "".join(f"struct S{n} {{ int x = 0; }};\n" for n in range(50))
    + "void generated() { outside().x = 1; if (S7().x) far(); }",
    "overloads": "".join(f"struct S{n} {{}}; void put(S{n}) {{}}\n" for n in range(100))
    + "void put(int) { far(); }\nvoid generated() { put(1); }",
}


@pytest.mark.parametrize("name", STRAINS)
def test_strained_code_still_reaches_its_callee(repo, name):
    files = {"main.cpp": "int far() {}\nint main() { generated(); }", "generated.cpp": STRAINS[name]}
    assert repo.write(files).verdicts()["far"] == "production"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("int x = " + "(" * 1001, "nested more than 1000 deep"),
        ("#if A\n" * 101, "#if is nested more than 100 deep"),
        (b"\x7fELF\0\0\1", "NUL"),
        ("void f() {\n  if (x) {\n", "syntax error near line"),
    ],
    ids=["brackets", "directives", "binary", "truncated"],
)
def test_an_unreadable_file_is_listed_and_the_run_goes_on(repo, content, cause):
    (skipped,) = repo.write({"main.cpp": MAIN, "bad.cpp": content}).report()["skipped"]
    assert skipped["path"] == "bad.cpp"
    assert cause in skipped["cause"]
    assert repo.verdicts().items() >= VERDICTS.items()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(repo, encoding, newline):
    source = "// café\n#define RUN() \\\n  live()\n" + MAIN.replace("live();", "RUN();")
    symbols = repo.write({"MAIN.CPP": source.replace("\n", newline).encode(encoding)}).symbols()
    assert {name: each["verdict"] for name, each in symbols.items()} == VERDICTS
    assert symbols["dead"]["line"] == 5
