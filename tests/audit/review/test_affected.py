"""`audit affected`: the tests and gates that a change can reach."""

import pytest

MATH = """
    SCALE = 2

    def double(x):
        return x * SCALE

    def half(x):
        return x / 2
"""
GATE = 'command = "{}"\n[[mutations]]\ncaller = "app/cli.py::main"\ncallee = "print"\n'
FILES = {
    "README.md": "Hello.\n",
    "app/math.py": MATH,
    "app/text.py": "def shout(s):\n    return s.upper()\n",
    "tests/conftest.py": """
        import pytest
        from app import math

        @pytest.fixture
        def one():
            return math.half(2)
    """,
    "tests/test_math.py": """
        from app.math import double

        def test_double():
            assert double(1) == 2

        def test_one(one):
            assert one == 1
    """,
    "tests/test_text.py": """
        import unittest
        from app.text import shout

        class TestText(unittest.TestCase):
            def setUp(self):
                self.loud = shout("a")

            def test_loud(self):
                assert self.loud == "A"
    """,
    ".agents/gates/DOUBLE.toml": GATE.format("pytest -q tests/test_math.py::test_double"),
    ".agents/gates/TEXT.toml": GATE.format("pytest tests/test_text.py"),
}
DOUBLE, ONE = "tests/test_math.py::test_double", "tests/test_math.py::test_one"
LOUD = "tests/test_text.py::TestText::test_loud"


def affected(checkout, change):
    report = checkout.write(change).json("affected", "--since", "HEAD")
    assert report["all"] == bool(report["reasons"])
    return [each["id"] for each in report["tests"]], report["gates"], report["all"]


@pytest.fixture
def app(checkout):
    checkout.app("def main():\n    print(1)\n").commit("Start", FILES)
    return checkout


@pytest.mark.parametrize(
    ("change", "tests", "gates"),
    [
        ({"app/math.py": MATH.replace("x * SCALE", "SCALE * x")}, [DOUBLE], ["DOUBLE"]),
        ({"app/math.py": MATH.replace("x / 2", "x * 0.5")}, [ONE], []),
        ({"app/text.py": "def shout(s):\n    return s\n"}, [LOUD], ["TEXT"]),
        ({"app/cli.py": "def main():\n    print(2)\n"}, [], ["DOUBLE", "TEXT"]),
        ({"app/math.py": MATH.replace("x / 2", "x/2  # Exact."), "README.md": "Hi.\n"}, [], []),
        ({"tests/test_new.py": "def test_new():\n    assert 1\n"}, ["tests/test_new.py::test_new"], []),
    ],
)
def test_only_what_the_change_reaches_is_listed(app, change, tests, gates):
    assert affected(app, change) == (tests, gates, False)


def test_a_constant_reaches_whatever_loads_its_module(app):
    assert {DOUBLE, ONE} <= set(affected(app, {"app/math.py": MATH.replace("= 2", "= 3")})[0])


@pytest.mark.parametrize(
    "change",
    [
        {"data.json": "1"},
        {"tests/golden.md": "1"},
        {"app/text.py": "def ("},
        {"tests/conftest.py": "import os\n"},
    ],
)
def test_in_doubt_everything_is_listed(app, change):
    assert affected(app, change) == ([DOUBLE, ONE, LOUD], ["DOUBLE", "TEXT"], True)
    assert "All are listed, because\n  " + next(iter(change)) in app.run("affected", "--since", "HEAD").stdout


def test_what_the_graph_cannot_see_into_is_listed(app):
    child = "import subprocess\ndef test_cli():\n    subprocess.run(['app'], check=True)\n"
    readme = "def test_readme():\n    assert open('README.md').read()\n"
    more = {"tests/test_cli.py": child, "tests/test_docs.py": readme}
    app.commit("More", {**more, ".agents/gates/MAKE.toml": GATE.format("make check")})
    assert affected(app, {"README.md": "Hi.\n"})[0] == ["tests/test_docs.py::test_readme"]
    app.commit("Greet")
    tests, gates, _ = affected(app, {"app/math.py": MATH.replace("x / 2", "x * 0.5")})
    assert (tests, gates) == (["tests/test_cli.py::test_cli", ONE], ["MAKE"])


def test_cpp_tests_are_told_apart_until_a_header_changes(checkout):
    source = '#include "m.h"\nint twice(int x) { return x * K; }\nint half(int x) { return x / 2; }\n'
    header = "#define K 2\nint twice(int);\nint half(int);\n"
    tests = (
        '#include "m.h"\nTEST(M, Twice) { EXPECT_EQ(twice(1), 2); }\nTEST_CASE("halves it") { half(2); }\n'
    )
    checkout.commit("Start", {"m.cpp": source, "m.h": header, "m_test.cpp": tests})
    assert affected(checkout, {"m.cpp": source.replace("x * K", "K * x")}) == (["M.Twice"], [], False)
    assert affected(checkout, {"m.h": header.replace("2", "3")}) == (["M.Twice", "halves it"], [], True)


def test_rust_tests_are_told_apart(checkout):
    source = """
        pub fn twice(x: i32) -> i32 { x * 2 }
        pub fn half(x: i32) -> i32 { x / 2 }
        #[cfg(test)]
        mod tests {
            use super::*;
            #[test]
            fn doubles() { assert_eq!(twice(1), 2); }
            #[test]
            fn halves() { assert_eq!(half(2), 1); }
        }
    """
    checkout.commit("Start", {"Cargo.toml": '[package]\nname = "m"\n', "src/lib.rs": source})
    assert affected(checkout, {"src/lib.rs": source.replace("x / 2", "x >> 1")}) == (
        ["tests::halves"],
        [],
        False,
    )
