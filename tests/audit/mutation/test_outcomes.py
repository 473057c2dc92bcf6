"""Every outcome of `audit mutate`, on a rule that is tested on both sides of its condition."""

import pytest

from tests.audit.mutation.conftest import PYTEST, PYTHON, THE_CALL, VERIFY


def test_green_exposes_a_rule_whose_call_no_test_needs(shop, mutate):
    result = mutate(*THE_CALL, command=f"{PYTEST} tests/test_rule.py")
    assert (result["outcome"], result["loaded"], result["line_ran"]) == ("green", True, True)
    assert "-    check_stock(wanted, stock)\n+    pass\n" in result["diff"]


def test_red_holds_its_evidence(shop, mutate):
    result = mutate(*THE_CALL, command=PYTEST)
    assert (result["outcome"], result["path"], result["line"]) == ("red", "shop/orders.py", 5)
    assert result["failing_tests"] == ["tests/test_wiring.py::test_refusal"]
    assert result["baseline"]["tests"] == {"passed": 3, "failed": 0, "skipped": 0, "assertions": None}
    assert (result["mutant"]["exit_status"], result["mutant"]["tests"]["failed"]) == (1, 1)
    assert len(set(result["hashes"]["shop/orders.py"].values())) == 2
    assert result["machine"]["system"]
    assert mutate(*THE_CALL, command=PYTEST) == result


@pytest.mark.parametrize("code", ["import shop.orders", "import shop.rules"])
def test_green_says_when_the_line_never_ran(shop, mutate, code):
    result = mutate(*THE_CALL, command=f"{PYTHON} -c '{code}'")
    assert (result["outcome"], result["loaded"], result["line_ran"]) == ("green", "orders" in code, False)
    assert "never ran" in result["message"]


def test_controls(shop, mutate):
    assert mutate(*THE_CALL, "--control", f"{PYTEST} tests/test_rule.py", command=VERIFY)["outcome"] == "red"
    result = mutate(*THE_CALL, "--control", f"{VERIFY} again", command=VERIFY)
    assert (result["outcome"], result["controls"][0]["mutant"]["exit_status"]) == ("control-red", 1)
    assert mutate(*THE_CALL, "--control", "false", command=VERIFY)["outcome"] == "baseline-red"


def test_timeout(shop, mutate):
    hang = ("--replace", "shop/orders.py:5", "check_stock(wanted, stock)", "while True: print('x' * 1000)")
    result = mutate(*hang, "--timeout", "3", command=VERIFY)
    assert (result["outcome"], result["mutant"]["timed_out"]) == ("timeout", True)


@pytest.mark.parametrize(
    ("mutation", "command"),
    [
        (("shop/orders.py:6", "-", "= ="), VERIFY),
        (("shop/orders.py:1", "shop.rules", "shop.absent"), VERIFY),
        (("shop/rules.py:1", "check_stock", "renamed"), PYTEST),
        (("shop/rules.py:1", "check_stock", "renamed"), VERIFY),
    ],
    ids=["syntax", "import", "collection", "an importer"],
)
def test_broken(shop, mutate, mutation, command):
    assert mutate("--replace", *mutation, command=command)["outcome"] == "broken"


def test_a_failed_build(shop, mutate):
    result = mutate(*THE_CALL, "--build", "grep -q '  check_stock' shop/orders.py", command=VERIFY)
    assert (result["outcome"], result["baseline"]["build_status"], result["mutant"]["build_status"]) == (
        "broken",
        0,
        1,
    )
    assert mutate(*THE_CALL, "--build", "false", command=VERIFY)["outcome"] == "baseline-red"


@pytest.mark.parametrize("command", ["false", "no-such-program", f"{PYTEST} | cat"])
def test_baseline_red(shop, mutate, command):
    shop.write({"tests/test_broken.py": "def test_it():\n    assert False\n"})
    result = mutate(*THE_CALL, command=command)
    assert (result["outcome"], result["mutant"]) == ("baseline-red", None)


@pytest.mark.parametrize(
    "command",
    [
        "exit 77",
        f"{PYTEST} -k nothing",
        f"{PYTEST} -q -k nothing",
        f"{PYTEST} tests/test_skipped.py",
        f"{PYTEST} -q tests/test_skipped.py",
        f"{PYTHON} -m unittest discover shop",
        """echo '<testsuite><testcase name="a"><skipped/></testcase></testsuite>' > report.xml""",
        "echo '[doctest] test cases: 1 | 1 passed | 0 failed | 0 skipped'; "
        "echo '[doctest] assertions: 0 | 0 passed'",
    ],
    ids=lambda command: command[-30:],
)
def test_vacuous(shop, mutate, command):
    shop.write({"tests/test_skipped.py": "import pytest\n\n\ndef test_it():\n    pytest.skip('no')\n"})
    assert mutate(*THE_CALL, command=command)["outcome"] == "vacuous"


@pytest.mark.parametrize("command", ["true", "grep -q '  check_stock' shop/orders.py"])
def test_a_command_that_runs_none_of_the_code_is_not_loaded(shop, mutate, command):
    assert mutate(*THE_CALL, command=command)["outcome"] == "not-loaded"


def test_counts_from_junit_unittest_and_doctest(shop, mutate, tmp_path):
    case = "import unittest\nfrom shop.orders import place\n\n\nclass Case(unittest.TestCase):\n"
    shop.write(
        {
            "check.py": case + "    def test_it(self):\n        self.assertRaises(ValueError, place, 2, 1)\n",
            "manual.txt": ">>> from shop.orders import place\n>>> place(2, 1)\n"
            "Traceback (most recent call last):\n"
            "ValueError: out of stock\n",
        }
    )
    for command, passed, failing in [
        (f"{PYTEST} --junitxml={tmp_path}/out.xml > /dev/null", 2, "tests.test_wiring::test_refusal"),
        (f"{PYTHON} -m unittest check", 0, "check.Case.test_it"),
        (f"{PYTHON} -m doctest -v manual.txt", 1, "manual.txt"),
    ]:
        result = mutate(*THE_CALL, command=command)
        assert (result["outcome"], result["failing_tests"]) == ("red", [failing])
        assert (result["mutant"]["tests"]["passed"], result["mutant"]["tests"]["failed"]) == (passed, 1)


def test_the_text_report(shop):
    done = shop.run("mutate", *THE_CALL, "--", PYTHON, "-c", "import shop.orders")
    assert done.exit_code == 1
    assert done.stdout.startswith("green  ad-hoc: delete the call at shop/orders.py:5\n")
    assert done.stdout.endswith("1 mutation: 1 green\n")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--call shop/orders.py:5", "test command after --"),
        ("--call shop/orders.py -- true", "--call takes FILE:LINE"),
        ("--call shop/absent.py:1 -- true", "shop/absent.py: no such file"),
        ("--call shop/orders.py:99 -- true", "has only 6 lines"),
        ("--call shop/orders.py:6 -- true", "shop/orders.py:6: no call"),
        ("--call shop/orders.py:5 --callee other -- true", "the calls there are check_stock"),
        ("--call ../outside.py:1 -- true", "outside the tree"),
        ("--guard shop/orders.py:6 -- true", "no guard"),
        ("--replace shop/orders.py:5 absent x -- true", "is not there"),
        ("--replace shop/orders.py:5 wanted wanted -- true", "changes nothing"),
        ("--revert shop/orders.py@HEAD -- true", "not in a git checkout"),
        ("--patch verify.py -- true", "does not apply"),
        ("--call shop/orders.py:5 --shard 3/2 -- true", "--shard takes K/N"),
        ("-- true", "say what to mutate"),
        ("ABSENT", "no gate 'ABSENT'"),
    ],
)
def test_a_wrong_call_is_explained(shop, arguments, complaint):
    done = shop.run("mutate", *arguments.split())
    assert done.exit_code == 2
    assert complaint in done.stderr
