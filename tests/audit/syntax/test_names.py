"""A name that one command prints means the same code in all the others."""

import json

import pytest
from click.testing import CliRunner

from benchmarks import audit_names
from livepath_audit.syntax.names import name_parts
from tests.audit.mutation.conftest import mutate  # noqa: F401
from tests.audit.records.support import SETTINGS, SPEC, check, found

MACROS = "#define SHOP_API\n#define NS_BEGIN namespace shop {\n#define NS_END }\n"
PROGRAMS = {
    "python": {
        "app/__init__.py": "",
        "app/__main__.py": "from app import main\nmain.main()\nmain.run(1)\n",
        "app/main.py": """
            import sys
            assert sys.argv
            pick = lambda x: x
            def opened():
                def unused(): pass
            opened()
            def run(x):
                if x: pass
                else: raise ValueError('no "x"')
            def main():
                def run():
                    assert pick( 1 ) , "one"
                run()
                return sorted([], key=lambda x: x)
            """,
        "app/migrations/0001_first.py": "def forwards():\n    def step(): pass\n    assert 1\n",
    },
    "cpp": {
        "api.h": MACROS,
        "shop.cpp": """
            #include "api.h"
            NS_BEGIN
            class SHOP_API Till {
             public:
              ~Till() {}
              bool operator<(const Till&) const { return true; }
              operator Box<int, 2>() const { return {}; }
              explicit operator bool() const { return true; }
              int operator()(int n) {
                auto check = [](int n) { if (n < 0) throw 1; };
                check(n);
                return n;
              }
            };
            NS_END
            int main(int argc, char**) { return shop::Till()(argc); }
            """,
        "kernel.hip": "void verify(int n) { if (n < 0) throw 1; }\n",
        "shop_test.cpp": "TEST(Till, Rings) { shop::Till()(1); }\n",
        "tool.c": """
            #include <err.h>
            static void usage(void) { exit(2); }
            int main(int argc, char** argv) {
              if (argc > 3) {
                errx(1, "too many");
              }
              if (argc < 2) {
                usage();
              }
              if (argv[1]) {
                assert(argv[2]);
              } else {
                assert(0);
              }
            }
            """,
    },
    "rust": {
        "Cargo.toml": '[package]\nname = "my-shop"\nversion = "0.1.0"\n',
        "src/main.rs": "mod till;\nfn main() { till::Till(1).ring(); }\n",
        "src/till.rs": """
            pub struct Till<T>(pub T);
            impl<T> Till<T> {
                pub fn ring(&self) {
                    let check = |n: i32| assert!(n > 0);
                    let Some(n) = Some(1) else { panic!("none") };
                    check(n);
                }
            }
            #[cfg(test)]
            mod tests {
                #[test]
                fn rings() { super::Till(1).ring(); }
            }
            """,
    },
}


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("pkg.mod:Till.ring", "pkg mod Till ring"),
        ("shop::Till<std::pair<int, int>>::ring", "shop Till ring"),
        ("this->pool.template get<T>", "this pool get"),
        ("Till::operator <<", "Till operator<<"),
        ("Till::operator->", "Till operator->"),
        ("Till::operator()::<lambda>", "Till operator() <lambda>"),
        ("f::<lambda>::Local::m", "f Local m"),
        ("TEST_F(Till, Rings)", "Till Rings"),
        ("ensure!", "ensure"),
    ],
)
def test_each_spelling_of_a_name(name, parts):
    assert name_parts(name) == tuple(parts.split())


@pytest.mark.parametrize("language", PROGRAMS)
def test_every_printed_name_resolves_and_every_listed_guard_can_be_mutated(repo, language):
    assert len(repo.write(PROGRAMS[language]).report()["guards"]) >= 2
    result = CliRunner().invoke(audit_names.main, ["."], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def changed_lines(result):
    return [row[1:].strip() for row in result["diff"].splitlines()[2:] if row.startswith("-")]


def test_mutate_takes_a_printed_name_with_or_without_its_file(repo, mutate):  # noqa: F811
    repo.write(PROGRAMS["python"])
    for site, line in [
        ("app.main.run", "if x: pass"),
        ("app/main.py::app.main.main.run", 'assert pick( 1 ) , "one"'),
        ("app.main", "assert sys.argv"),
    ]:
        assert changed_lines(mutate("--guard", site, command="false"))[0] == line
    assert (
        "ambiguous: app.main.main.run, app.main.run"
        in repo.run("mutate", "--guard", "run", "--", "true").stderr
    )


def test_a_lambda_is_mutated_without_the_function_around_it(repo, mutate):  # noqa: F811
    repo.write({"a.py": "def f():\n    g(1); return lambda: g(2)\n"})
    result = mutate("--call", "a.py::a.f.<lambda1>", "--callee", "g", command="false")
    assert "+    g(1); return lambda: (None)" in result["diff"]


def test_a_call_that_the_settings_make_a_guard_can_be_disabled(repo, mutate):  # noqa: F811
    source = "def f(x):\n    if x:\n        y = str(check_size(x))\n        return y\n"
    repo.write({"a.py": source, SETTINGS: 'guards = ["a.check_*"]'})
    assert "+        y = str((None))" in mutate("--guard", "a.py:3", command="false")["diff"]


def test_a_function_wins_over_a_variable_of_its_name(repo, mutate):  # noqa: F811
    repo.write({"a.py": "LIMIT = run = 1\nclass A:\n    def run(self):\n        return 1\n"})
    assert changed_lines(mutate("--replace", "a.py::run", "1", "2", command="false")) == ["return 1"]
    assert changed_lines(mutate("--replace", "a.py::LIMIT", "1", "2", command="false")) == ["LIMIT = run = 1"]


def test_a_files_own_name_does_not_keep_an_anchor_to_a_removed_function_alive(repo):
    repo.write({"app/main.py": "def run(): pass\n", "check.h": "#define CHECK(x) x\n"})
    cited = ["app/main.py::main", "app/main.py::other.run", "app/main.py::app.main", "check.h::CHECK(cond)"]
    report = check(repo.write({SPEC: "".join(f"- `{each}`\n" for each in cited)}), "anchors")
    assert found(report) == [("stale-anchor", SPEC, 1), ("stale-anchor", SPEC, 2)]


def test_why_finds_a_function_in_a_file_that_was_read_in_part(repo):
    report = repo.write({"a.c": "int main() { return 0; }\nvoid f() { if (1) {\n"}).report()
    assert [each["path"] for each in report["skipped"]] == ["a.c"]
    assert repo.json("why", "a.c::main")["verdict"] == "production"


def test_a_gates_text_does_not_reach_into_a_decorator(repo):
    gate = 'command = "false"\n[[mutations]]\nguard = "a.py::f"\ntext = "size"\n'
    source = "@cached(size=1)\ndef f(size):\n    assert size\n    log(size)\n"
    result = repo.write({"a.py": source, ".agents/gates/A.toml": gate}).run("mutate", "--format", "json")
    assert changed_lines(json.loads(result.stdout)["results"][0]) == ["assert size", "log(size)"]


def test_within_a_file_why_prefers_the_top_level_function_as_mutate_does(repo):
    assert repo.write(PROGRAMS["python"]).json("why", "app/main.py::run")["symbol"] == "app.main.run"
