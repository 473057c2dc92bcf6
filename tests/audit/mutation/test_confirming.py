"""A failure is a catch only if a test failed, passes without the mutation, and fails again with it."""

import pytest

from tests.audit.mutation.conftest import PYTEST, PYTHON, THE_CALL, VERIFY, results

WEAK = f"{PYTEST} tests/test_rule.py"
LINT = "grep -q '  check_stock' shop/orders.py"
FLOOR = """
def pytest_sessionfinish(session):
    if "  check_stock" not in open("shop/orders.py").read():
        session.exitstatus = 1
"""
LINTING_TEST = "def test_style():\n    assert '  check_stock' in open('shop/orders.py').read()\n"


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({}, f"{WEAK} && {LINT}"),
        ({}, f"{LINT} && {WEAK}"),
        ({}, f"{PYTHON} -c 'import shop.orders' && {LINT}"),
        ({"conftest.py": FLOOR}, WEAK),
        ({"tests/test_style.py": LINTING_TEST}, f"{WEAK} tests/test_style.py"),
    ],
    ids=["after", "before", "no runner", "floor", "as a test"],
)
def test_a_check_of_something_else_is_no_catch(shop, mutate, files, command):
    shop.write(files)
    assert mutate(*THE_CALL, command=command)["outcome"] == "inconclusive"


def counting(file, check):
    return f"def test_net():\n with open({str(file)!r}, 'a') as file:\n  file.write('x'); assert {check}"


@pytest.mark.parametrize("ending", ["", " && true"], ids=["forked", "not forked"])
@pytest.mark.parametrize(("check", "flaw"), [("!= 2", "passes with the mutation"), ("== 1", "fails without")])
def test_flaky(shop, mutate, tmp_path, check, flaw, ending):
    shop.write({"tests/test_net.py": counting(tmp_path / "runs", f"file.tell() {check}")})
    result = mutate(*THE_CALL, command=f"{WEAK} tests/test_net.py{ending}")
    assert (result["outcome"], flaw in result["message"]) == ("flaky", True)


def test_a_flaky_test_does_not_hide_a_real_catch(shop, mutate, tmp_path):
    shop.write({"tests/test_net.py": counting(tmp_path / "runs", "file.tell() == 1")})
    assert mutate(*THE_CALL, command=PYTEST)["outcome"] == "red"


def test_what_a_passing_run_sets_up_once_does_not_make_a_catch_flaky(shop, mutate):
    table = (
        "TABLE = []\n\n\ndef load():\n    TABLE.append(1)\n\n\ndef read():\n    load()\n    return TABLE\n"
    )
    test = "from table import read\n\n\ndef test_it():\n    assert read()\n"
    shop.write({"table.py": table, "test_table.py": test})
    assert mutate("--call", "table.py:9", command=f"{PYTEST} test_table.py")["outcome"] == "red"


def test_a_test_that_needs_the_one_before_it(shop, mutate):
    wiring = (shop.root / "tests/test_wiring.py").read_text().replace("place(2, 1)", "place(*ORDER)")
    first = "ORDER = []\n\n\ndef test_first():\n    ORDER.extend([2, 1])\n\n\ndef test_refusal"
    shop.write({"tests/test_wiring.py": wiring.replace("def test_refusal", first)})
    assert mutate(*THE_CALL, command=PYTEST)["outcome"] == "red"


def test_a_test_that_kills_its_runner_has_failed(shop, mutate):
    dies = "import os\nfrom shop.orders import place\n\n\ndef test_it():\n    try:\n        place(2, 1)\n"
    shop.write({"tests/test_wiring.py": dies + "    except ValueError:\n        return\n    os._exit(1)\n"})
    assert mutate(*THE_CALL, command=PYTEST)["failing_tests"] == ["tests/test_wiring.py::test_it"]


def test_a_time_limit_below_the_baseline_is_refused(shop):
    done = shop.run("mutate", *THE_CALL, "--timeout", "0.2", "--", f"sleep 30; {VERIFY}")
    assert (done.exit_code, "--timeout 0.2 is less than" in done.stderr) == (2, True)


def test_pytest_starts_once_for_all_the_catches_of_a_command(shop, tmp_path):
    gate = f"command = '{PYTEST}'\n[[mutations]]\nguard = 'shop/rules.py'\n"
    gate += "[[mutations]]\ncaller = 'shop/orders.py::place'\ncallee = 'check_stock'\n"
    shop.write(
        {"conftest.py": f"open({str(tmp_path / 'starts')!r}, 'a').write('x')", ".agents/gates/A.toml": gate}
    )
    assert [each["outcome"] for each in results(shop)] == ["red", "red"]
    assert (tmp_path / "starts").read_text() == "x"


def test_what_ran_on_import_is_mutated_too(shop, mutate):
    """A function that is swapped after the table is built would disagree with it, and the test would fail."""
    table = "def key(name):\n    return name.lower()\n\n\nTABLE = {key('A'): 1}\n"
    shop.write(
        {
            "table.py": table,
            "test_table.py": "from table import *\n\n\ndef test_it():\n    assert key('A') in TABLE\n",
        }
    )
    assert mutate("--call", "table.py:2", command=f"{PYTEST} test_table.py")["outcome"] == "green"


FIXTURES = """
import pytest
from shop.orders import place

@pytest.fixture(scope="module")
def costly():
    open({log!r}, "a").write("up ")
    yield
    open({log!r}, "a").write("down ")

@pytest.fixture(scope="module")
def outcome():
    try:
        return place(2, 1)
    except ValueError:
        return "refused"

def test_it(costly, outcome):
    assert outcome == "refused"
"""


def test_confirming_keeps_the_fixtures_that_the_mutant_did_not_touch(shop, mutate, tmp_path):
    shop.write({"tests/test_wiring.py": FIXTURES.format(log=str(tmp_path / "log"))})
    assert mutate(*THE_CALL, command=PYTEST)["outcome"] == "red"
    assert (tmp_path / "log").read_text() == "up down " * 2


def test_a_swapped_function_keeps_its_future_imports(shop, mutate):
    source = "from __future__ import annotations\ndef f():\n    print()\n    def g(x: Absent): pass\n"
    shop.write({"lazy.py": source, "test_lazy.py": "from lazy import f\ndef test_it():\n    f()\n"})
    assert mutate("--call", "lazy.py:3", command=f"{PYTEST} test_lazy.py")["outcome"] == "green"
