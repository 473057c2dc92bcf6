"""Test files that nothing runs, and gate commands that prove nothing."""

import json

import pytest

from tests.audit.records.support import SPEC, check, found, messages, part

TEST = "def test_it():\n    assert True\n"
GTEST = "#include <gtest/gtest.h>\nTEST(Pool, Evicts) {}\n"
RUST_TEST = "#[test]\nfn evicts() {}\n"
CRATE = '[package]\nname = "pool"\nversion = "0.1.0"\n'
PYTHON = {
    "pytest.ini": "[pytest]\ntestpaths = tests\n",
    "tests/test_pool.py": """
        import pytest

        @pytest.mark.slow
        def test_evicts():
            assert True

        class TestRefill:
            def test_twice(self):
                assert True
    """,
    "tests/empty/__init__.py": "",
}
CMAKE = {
    "CMakeLists.txt": "project(pool)\nenable_testing()\nadd_subdirectory(tests)\n",
    "tests/CMakeLists.txt": """
        function(pool_test name)
          add_executable(${name} ${name}.cpp)
          add_test(NAME ${name} COMMAND ${name})
          set_tests_properties(${name} PROPERTIES LABELS "cpu;fast")
        endfunction()
        foreach(each evict refill)
          pool_test(test_${each})
        endforeach()
    """,
    "tests/test_evict.cpp": GTEST,
    "tests/test_refill.cpp": GTEST,
}
CARGO = {
    "Cargo.toml": CRATE,
    "src/lib.rs": "mod pool;\n",
    "src/pool.rs": RUST_TEST,
    "tests/api.rs": RUST_TEST,
}


def unregistered(repo, *trees):
    for tree in trees:
        repo.write(tree)
    return {each["path"]: each["message"] for each in check(repo, "tests")["findings"]}


def assert_causes(problems, causes):
    assert problems.keys() == causes.keys()
    for path, cause in causes.items():
        assert cause in problems[path]


def test_registered_tests_are_counted(repo):
    report = check(repo.write({**PYTHON, **CMAKE, **CARGO}), "tests")
    assert (report["findings"], part(report, "tests")["checked"]) == ([], 5)


def test_a_test_that_uses_fixtures_is_not_one(repo):
    test = f"import pytest\n@pytest.mark.usefixtures('pool')\n{TEST}"
    assert found(check(repo.write({"tests/test_pool.py": test}), "tests")) == []


def test_python_tests_that_pytest_never_collects(repo):
    files = {
        "tests/pool_checks.py": TEST,
        "app/test_outside.py": TEST,
        "tests/build/test_deep.py": TEST,
        "tests/conftest.py": 'collect_ignore = ["test_ignored.py"]\n',
        "tests/test_ignored.py": TEST,
        "tests/test_misnamed.py": "def check_it():\n    assert True\n",
        "tests/test_class.py": "class PoolTests:\n    def test_it(self):\n        assert True\n",
        "tests/test_init.py": "class TestPool:\n def __init__(self): pass\n def test_it(self): assert 1\n",
    }
    causes = {
        "tests/pool_checks.py": "python_files",
        "app/test_outside.py": "outside the testpaths of pytest.ini",
        "tests/build/test_deep.py": "norecursedirs",
        "tests/test_ignored.py": "tests/conftest.py tells pytest to ignore it",
        **dict.fromkeys(
            ("tests/test_misnamed.py", "tests/test_class.py", "tests/test_init.py"), "none of its functions"
        ),
    }
    assert_causes(unregistered(repo, PYTHON, files), causes)


def test_python_tests_that_run_some_other_way(repo):
    files = {
        "tests/shared.py": TEST,
        "tests/test_reuse.py": "from tests.shared import *\n",
        "tests/helpers.py": "def build():\n    assert True\n",
        "tests/fixtures/sample/check_sample.py": TEST,
        "tests/test_case.py": "import unittest\nclass Pool(unittest.TestCase):\n def test_it(self): pass\n",
        "tests/typing/signatures.py": TEST,
        "slow/test_soak.py": TEST,
        ".github/workflows/ci.yml": "run: pytest slow\n",
    }
    assert unregistered(repo, PYTHON, files) == {}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("pyproject.toml", '[tool.pytest.ini_options]\npython_files = ["check_*.py"]\n'),
        ("setup.cfg", "[tool:pytest]\npython_files = check_*.py\n"),
        ("tox.ini", "[pytest]\npython_files =\n  check_*.py\n"),
    ],
)
def test_pytest_settings_decide(repo, name, settings):
    files = {name: settings, "tests/check_a.py": TEST, "tests/test_b.py": TEST}
    assert list(unregistered(repo, files)) == ["tests/test_b.py"]


def test_cmake_tests_that_ctest_never_runs(repo):
    script = """
        # pool_test(test_orphan)
        add_executable(test_built test_built.cpp)
        add_executable(test_swapped test_swapped.cpp)
        add_test(NAME test_swapped COMMAND test_evict)
        pool_test(test_off)
        set_tests_properties(test_off PROPERTIES DISABLED TRUE)
    """
    causes = {
        "tests/test_orphan.cpp": "no CMake target builds it",
        "tests/test_built.cpp": "no add_test runs it",
        "tests/test_swapped.cpp": "runs another program",
        "tests/test_off.cpp": "DISABLED",
        "tests/gpu/test_far.cpp": "no add_subdirectory reaches tests/gpu",
    }
    files = {
        **dict.fromkeys(causes, GTEST),
        "tests/CMakeLists.txt": CMAKE["tests/CMakeLists.txt"] + script,
        "tests/test_orphan.cpp": "TEST_IMPL(evicts) { return 0; }\n",
        "tests/gpu/CMakeLists.txt": "pool_test(test_far)\n",
    }
    assert_causes(unregistered(repo, CMAKE, files), causes)


@pytest.mark.parametrize(
    "script",
    [
        "file(GLOB all test_*.cpp)\nadd_executable(unit ${all})\ngtest_discover_tests(unit)",
        "add_executable(unit test_evict.cpp)\n"
        "if(CUDA)\ntarget_sources(unit PRIVATE test_refill.cpp)\nendif()\n"
        "add_test(NAME all COMMAND $<TARGET_FILE:unit>)",
        "file(GLOB all *.cpp)\nforeach(file ${all})\nget_filename_component(name ${file} NAME_WE)\n"
        "ADD_EXECUTABLE(${name} ${file})\nADD_TEST(${name} ${name})\nendforeach()",
    ],
)
def test_other_ways_to_register_with_cmake(repo, script):
    assert unregistered(repo, CMAKE, {"tests/CMakeLists.txt": script}) == {}


def test_rust_tests_that_cargo_never_compiles(repo):
    orphans = dict.fromkeys(("src/orphan.rs", "tests/deep/lost.rs"), "no `mod` declaration")
    files = {
        **dict.fromkeys((*orphans, "tests/suite/part.rs", "src/odd/name.rs"), RUST_TEST),
        "src/lib.rs": 'mod pool;\n// mod orphan;\n#[path = "odd/name.rs"]\nmod other;\n',
        "tests/suite/main.rs": "mod part;\n",
    }
    assert_causes(unregistered(repo, CARGO, files), orphans)
    assert (
        "autotests is off"
        in unregistered(repo, {"Cargo.toml": CRATE + "autotests = false\n"})["tests/api.rs"]
    )


SOUND = [
    "pytest -q tests/test_pool.py::test_evicts",
    "X=1 uv run python -m pytest tests/test_pool.py::TestRefill::test_twice",
    "pytest -k 'evicts and not refill' -m slow",
    "cd tests && pytest test_pool.py && echo done",
    "set -o pipefail; pytest | tee log",
    "set -e; pytest; echo done",
    "pytest || exit 1",
    "git diff --exit-code",
    "ctest --test-dir build -R '^test_evict$' -L cpu",
    "cargo test --test api evicts",
    "./build/tool --selftest | grep -q ok",
]
CANNOT_FAIL = [
    "true",
    "echo ok",
    "exit 0",
    "git diff --stat",
    "pytest || true",
    "pytest; echo done",
    "pytest | tail -5",
    "pytest 2>&1 | tee log",
    "pytest &",
    "bash -c 'pytest || :'",
    "pytest --collect-only",
    "ctest -N",
    "cargo test --no-run",
]
SELECTS_NOTHING = [
    "pytest tests/test_gone.py",
    "pytest -q -x tests/test_pool.py::test_gone",
    "pytest tests/empty",
    "pytest " + "long" * 200,
    "pytest -k nothing_like_it",
    "pytest -m gpu",
    "ctest -R test_gone",
    "ctest -L gpu",
    "ctest -E test_",
    "cargo test --test gone",
    "cargo test nothing_like_it",
]


def test_gate_commands(repo):
    expected = {
        **dict.fromkeys(SOUND),
        **dict.fromkeys(CANNOT_FAIL, "gate-cannot-fail"),
        **dict.fromkeys(SELECTS_NOTHING, "gate-selects-nothing"),
        "pytest -k 'open": "malformed-record",
    }
    paths = {command: f".agents/gates/ROW-{number}.toml" for number, command in enumerate(expected)}
    gate = '# A gate.\ncommand = {}\n[[mutations]]\nguard = "app/a.py::f"\n'
    repo.write({**PYTHON, **CMAKE, **CARGO, **{p: gate.format(json.dumps(c)) for c, p in paths.items()}})
    rule_at = {(path, line): rule for rule, path, line in found(check(repo, "tests"))}
    assert {command: rule_at.get((path, 2)) for command, path in paths.items()} == expected


@pytest.mark.parametrize(("word", "findings"), [("portable", 0), ("portible", 1), ("test_gone", 1)])
def test_a_keyword_may_be_a_parameter_that_comes_from_the_code(repo, word, findings):
    conftest = "import pytest, app\n@pytest.fixture(params=app.SETS)\ndef isa(request): pass\n"
    files = {"app.py": "SETS = ['portable']", "tests/conftest.py": conftest, "tests/test_a.py": TEST}
    repo.write({**files, SPEC: f"## Gates\n`pytest -k {word}`"})
    assert len(check(repo, "tests")["findings"]) == findings


@pytest.mark.parametrize(
    ("gates", "cause"),
    [
        ("Run `pytest -q`, then `git diff --stat`; time it with `/usr/bin/time -v`.", ""),
        ("```sh\ncmake --build build\npytest -q\necho done\n```", ""),
        ("Run `git diff --stat`.", "cannot fail"),
        ("Run `pytest -q` and `pytest tests/test_gone.py`.", "selects nothing"),
        ("All the tests pass, under `/usr/bin/time -v`.", "quote no command"),
    ],
)
def test_the_gates_section_of_a_live_row(repo, gates, cause):
    matrix = "| ID | State | Owner |\n|---|---|---|\n| `KV-TRIM` | `ACTIVE` | Ada |\n"
    repo.write({**PYTHON, ".agents/matrix.md": matrix, SPEC: f"## 6. Gates\n\n{gates}\n"})
    report = check(repo, "tests")
    assert len(report["findings"]) == bool(cause)
    assert cause in messages(report)


@pytest.mark.parametrize(
    ("importer", "is_run"),
    [
        ("from tests.shared_test_cases import (\n    TestIt,  # (the base)\n)\n", True),
        ("import os; import tests.shared_test_cases\n", True),
        ('"""Usage:\n\nimport tests.shared_test_cases\n"""\n', False),
    ],
)
def test_only_a_real_import_runs_the_tests_of_an_uncollected_file(repo, importer, is_run):
    shared = "class TestIt:\n    def test_it(self):\n        assert True\n"
    own = f"{importer}def test_own():\n    assert True\n"
    repo.write({"pytest.ini": "[pytest]\n", "tests/shared_test_cases.py": shared, "tests/test_a.py": own})
    assert ("matches none of python_files" in messages(check(repo, "tests"))) != is_run
