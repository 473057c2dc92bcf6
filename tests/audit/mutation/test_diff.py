"""The mutations of a change, in `mutate --since` and in `check`."""

import json

import pytest

from tests.audit.mutation.conftest import PYTEST, VERIFY, commit, results, snapshot

SCRIPT = '[project]\nname = "shop"\n[project.scripts]\nshop = "shop.orders:place"\n'
FEATURE = """
    import logging

    from shop.rules import check_stock

    SOLD = []


    def rebate(wanted):
        return 1 if wanted > 9 else 0


    def place(wanted, stock):
        logging.info("placing %s", wanted)
        check_stock(wanted, stock)
        if wanted < 0:
            raise ValueError("negative")
        if wanted == 0:
            return stock
        SOLD.append(wanted)
        return stock - wanted - rebate(wanted)
"""
ITS_TESTS = """
    import pytest

    from shop.orders import SOLD, place


    def test_negative():
        with pytest.raises(ValueError):
            place(-1, 1)


    def test_sold():
        SOLD.clear()
        assert (place(0, 5), place(10, 20), SOLD) == (5, 9, [10])
"""
SINCE = ("--since", "HEAD")


@pytest.fixture
def base(shop):
    shop.write({"pyproject.toml": SCRIPT})
    commit()
    return shop


def outcomes(found):
    return [(each["line"], each["outcome"]) for each in found]


def gates(repo, *arguments):
    done = repo.run("check", *SINCE, "--only", "gates", "--format", "json", *arguments)
    report = json.loads(done.stdout)
    return done.exit_code, report["findings"], report["parts"][-1]


def test_each_guard_branch_call_and_side_effect_is_mutated(base):
    before = snapshot(base.write({"shop/orders.py": FEATURE}).root)
    found = results(base, *SINCE, exit_code=1)
    assert outcomes(found) == [(9, "green"), (9, "red"), *((n, "green") for n in (15, 19, 20))]
    assert snapshot(base.root) == before
    unrun = found[2]
    assert (unrun["mutant"], unrun["line_ran"]) == (None, False)
    assert unrun["message"] == (
        "No test runs lines 16 to 18. Write a test that enters at `shop.orders.place`: "
        "make `wanted < 0` true, and expect the refusal."
    )
    found = results(base.write({"tests/test_feature.py": ITS_TESTS}), *SINCE)
    assert outcomes(found) == [(n, "red") for n in (9, 9, 15, 17, 19, 20)]


def test_check_fails_on_a_survivor_unless_it_is_waived(base):
    orders = (base.root / "shop/orders.py").read_text()
    guarded = orders.replace("    return", "    if wanted < 0:{}\n        raise ValueError\n    return")
    exit_code, findings, _ = gates(base.write({"shop/orders.py": guarded.format("")}))
    assert (exit_code, [(each["rule"], each["line"]) for each in findings]) == (1, [("untested-change", 6)])
    waiver = "  # audit: allow untested-change: the form allows no sign"
    assert gates(base.write({"shop/orders.py": guarded.format(waiver)}))[:2] == (0, [])


@pytest.mark.parametrize(
    "edit",
    [
        ("    return", "    print('placed', wanted)\n    return"),
        ("wanted", "amount"),
        ("(wanted, stock)\n    return", "(\n        wanted,\n        stock,\n    )  # first\n    return"),
    ],
    ids=["logging", "renaming", "layout"],
)
def test_a_change_with_nothing_to_mutate_passes_and_runs_nothing(base, edit):
    orders = (base.root / "shop/orders.py").read_text()
    base.write({"shop/orders.py": orders.replace(*edit), "conftest.py": "raise SystemExit(9)"})
    assert results(base, *SINCE) == []
    assert gates(base)[0] == 0


@pytest.fixture
def newly_wired(shop):
    wired = (shop.root / "shop/orders.py").read_text()
    shop.write(
        {"pyproject.toml": SCRIPT, "shop/orders.py": wired.replace("    check_stock(wanted, stock)\n", "")}
    )
    commit()
    return shop.write({"shop/orders.py": wired})


def test_only_the_tests_that_reach_a_mutant_run(newly_wired, tmp_path):
    newly_wired.write(
        {"tests/test_other.py": f"def test_it():\n    open({str(tmp_path / 'runs')!r}, 'a').write('x')\n"}
    )
    (result,) = results(newly_wired, *SINCE)
    assert (result["outcome"], result["line"], (tmp_path / "runs").read_text()) == ("red", 5, "x")
    assert result["command"].endswith(
        " tests/test_rule.py::test_arithmetic tests/test_wiring.py::test_refusal"
    )
    assert outcomes(results(newly_wired, *SINCE, "--", f"{PYTEST} tests/test_rule.py", exit_code=1)) == [
        (5, "green")
    ]


def test_the_whole_change_is_mutated_from_a_subfolder(newly_wired, monkeypatch):
    monkeypatch.chdir("tests")
    assert outcomes(results(newly_wired, *SINCE)) == [(5, "red")]


CLAUSES = """
    def place(wanted, stock):
        match wanted:
            case 0:
                return stock
        try:
            return stock // (wanted - 1)
        except ZeroDivisionError:
            return 0
"""


def test_cases_and_handlers_are_branches(base):
    test = "from shop.orders import place\ndef test_it():\n    place(0, 5)\n    assert place(1, 5) == 0\n"
    base.write({"shop/orders.py": CLAUSES, "test_it.py": test})
    found = results(base, *SINCE, "--", f"{PYTEST} test_it.py", exit_code=1)
    assert outcomes(found) == [(3, "green"), (7, "red")]


UNSEEN = {
    "process": f"def test_it():\n    subprocess.run({VERIFY!r}, shell=True, check=True)\n",
    "no variables": f"def test_it():\n    subprocess.run({VERIFY!r}, shell=True, check=True, env={{}})\n",
    "shared fixture": "@pytest.fixture(scope='module')\ndef error():\n    try:\n        place(2, 1)\n"
    "    except ValueError:\n        return 1\n"
    "def test_first(error):\n    pass\ndef test_it(error):\n    assert error\n",
    "cache": "@functools.cache\ndef error():\n    try:\n        place(2, 1)\n"
    "    except ValueError:\n        return 1\n"
    "def test_first():\n    error()\ndef test_it():\n    assert error()\n",
}


@pytest.mark.parametrize("way", UNSEEN)
def test_a_test_that_reaches_it_indirectly_counts(newly_wired, way):
    imports = "import functools, pytest, subprocess\nfrom shop.orders import place\n"
    (result,) = results(newly_wired.write({"tests/test_wiring.py": imports + UNSEEN[way]}), *SINCE)
    assert (result["outcome"], result["failing_tests"]) == ("red", ["tests/test_wiring.py::test_it"])


def test_the_test_command_is_found_or_asked_for(newly_wired):
    for test in list((newly_wired.root / "tests").iterdir()):
        test.unlink()
    exit_code, _, part = gates(newly_wired)
    assert (exit_code, "no test command was found for shop/orders.py" in part["could_not_check"][0]) == (
        3,
        True,
    )
    assert outcomes(results(newly_wired.write({"Makefile": f"test:\n\t{VERIFY}\n"}), *SINCE)) == [(5, "red")]
    newly_wired.write({".agents/audit.toml": "test-command = 'false'\n"})
    assert outcomes(results(newly_wired, *SINCE, exit_code=3)) == [(5, "baseline-red")]


def test_what_the_budget_leaves_untried_is_listed(newly_wired):
    exit_code, _, part = gates(
        newly_wired.write({"conftest.py": "import time\ntime.sleep(60)"}), "--budget", "0.3"
    )
    assert (exit_code, part["checked"]) == (3, 0)
    assert "delete `check_stock(wanted, stock)` at shop/orders.py:5: not-run" in part["could_not_check"][0]


CRATE = """
    #![deny(warnings)]
    fn rebate(wanted: i32) -> i32 { wanted / 10 }
    pub fn place(wanted: i32, sold: &mut Vec<i32>) -> Result<i32, String> {
        if wanted > 99 { return Err("too many".into()); }
        if wanted < 0 { return Err("negative".into()); }
        println!("placing");
        sold.push(wanted);
        Ok(wanted - rebate(wanted))
    }
    pub struct Till;
    impl std::fmt::Debug for Till {
        fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result { f.write_str("Till") }
    }
    pub fn code(n: i32) -> i32 { match n { #[cfg(windows)] 0 => 1, _ => n } }
    #[test]
    fn codes() { assert_eq!(code(0), 0); }
    #[test]
    fn too_many() { assert!(place(100, &mut vec![]).is_err()); }
    #[test]
    fn one() { assert_eq!(place(1, &mut vec![]), Ok(1)); }
"""
ORDERS = """
    #include <cstdio>
    static int rebate(int wanted) { return wanted / 10; }
    int place(int wanted, int* sold) {
      if (wanted > 99) return -1;
      if (wanted < 0) return -1;
      std::printf("placing");
      *sold += wanted;
      return wanted - rebate(wanted);
    }
"""
CMAKE = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.16)\nproject(shop CXX)\nenable_testing()\n"
    "add_compile_options(-Wall -Wextra -Werror)\nadd_executable(check orders.cpp orders_test.cpp)\n"
    "add_test(NAME too_many COMMAND check many)\nadd_test(NAME one COMMAND check)\n",
    "orders_test.cpp": "int place(int, int*);\n"
    "int main(int n, char**) { return n > 1 ? place(100, &n) != -1 : place(1, &n) != 1; }\n",
}
CARGO = {
    "Cargo.toml": '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n[lib]\ndoctest = false\n'
}


@pytest.mark.parametrize(
    ("files", "path", "source"),
    [(CARGO, "src/lib.rs", CRATE), (CMAKE, "orders.cpp", ORDERS)],
    ids=["rust", "cpp"],
)
def test_compiled_code_is_built_with_switches(repo, files, path, source):
    repo.write({**files, path: ""})
    commit()
    found = results(repo.write({path: source}), *SINCE, exit_code=1)
    assert outcomes(found) == [(4, "red"), (5, "green"), (7, "green"), (8, "green")]
    assert (found[0]["failing_tests"], found[1]["line_ran"], found[2]["line_ran"]) == (
        ["too_many"],
        False,
        True,
    )
    assert "one" in found[2]["command"] and "too_many" not in found[2]["command"]


def test_a_change_in_a_linked_folder_is_never_edited(newly_wired):
    newly_wired.write({".agents/audit.toml": "scratch-links = ['shop/']\n"})
    before = snapshot(newly_wired.root)
    assert outcomes(results(newly_wired, *SINCE, exit_code=3)) == [(5, "not-run")]
    assert snapshot(newly_wired.root) == before
