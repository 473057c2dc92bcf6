"""One form of waiver, for every rule and command."""

import pytest

from tests.audit.check.conftest import MAIN, TRIM
from tests.audit.records.support import SPEC, rules

WHY = "the plug-in host calls it"
CODE, GUARD = f"# audit: allow unreached-code: {WHY}", f"# audit: allow unreached-guard: {WHY}"
CACHE = "import os\n\ndef trim(pages):\n    if pages < 0:\n        raise ValueError(os.name)\n"


@pytest.mark.parametrize(
    "cache",
    [
        CACHE.replace("def ", f"{GUARD}\ndef "),
        CACHE.replace("    if ", f"    {GUARD}\n    if "),
        CACHE.replace("< 0:", f"< 0:  {GUARD}"),
        CACHE.replace("name)", f"name)  {GUARD}"),
    ],
)
def test_a_waived_guard_passes_every_command_and_is_counted(shop, cache):
    shop.commit("Start", {"app/cache.py": "def trim(pages):\n    pass\n"})
    shop.write({"app/cache.py": cache})
    for command in ("check", "owed", "reachability", "check --since main", "review --since main"):
        report = shop.json(*command.split())
        assert shop.run(*command.split()).exit_code == 0
        assert [(each["rule"], each["reason"]) for each in report["waived"]] == [("unreached-guard", WHY)]
        assert "unused-waiver" not in rules(report)


@pytest.mark.parametrize(
    "files",
    [
        {
            "app/cache.py": CACHE.replace("def ", f"{CODE}\ndef ")
            + "    helper()\n\ndef helper():\n    pass\n"
        },
        {"app/cache.py": CACHE.replace("def trim(pages):", f"@os.wrap\ndef trim(pages):  {CODE}")},
        {"app/cache.py": f"{CODE}\n\n{CACHE}\ndef other():\n    pass\n"},
        {"app/cache.py": f"import os\n{CODE}\nclass A:\n  def a(self): print()\n  def b(self): print()"},
        {"spare.cpp": f"// audit: allow unreached-code: {WHY}\nint spare() {{ return 1; }}\n"},
    ],
)
def test_waived_dead_code_passes_and_the_waiver_is_listed_while_it_is_new(checkout, files):
    checkout.app(MAIN).commit("Start")
    result = checkout.write(files).run("check", "--since", "main")
    assert (result.exit_code, WHY in result.stdout) == (0, True)
    assert result.stdout.startswith("0 findings; 1 waiver, 1 new\n")
    checkout.commit("Waive")
    result = checkout.run("check", "--since", "main")
    assert (result.stdout.startswith("0 findings; 1 waiver\n"), WHY in result.stdout) == (True, False)


@pytest.mark.parametrize(
    "cache",
    [
        CACHE.replace("def ", "# audit: allow unreached-guard\ndef "),
        CACHE.replace("def ", f"# audit: allow complexity: {WHY}\ndef "),
        CACHE.replace("def ", f"'{GUARD}'\ndef "),
        f"{GUARD}\ndef other():\n    pass\n{CACHE}",
    ],
)
def test_a_waiver_needs_its_rule_a_reason_and_its_place(shop, cache):
    assert "unreached-guard" in rules(shop.write({"app/cache.py": cache}).json("check"))


def test_removing_a_waiver_brings_its_finding_back(shop):
    shop.commit("Start", {"app/cache.py": CACHE.replace("def ", f"{CODE}\ndef ")})
    report = shop.write({"app/cache.py": TRIM}).json("check", "--since", "main")
    assert rules(report) == ["unreached-code", "unreached-guard"]


def test_the_rules_of_records_and_tests_take_waivers_too(checkout):
    files = {
        SPEC: "<!-- audit: allow stale-anchor: it is in the next release -->\n`app/cli.py::gone`\n",
        "tests/pool_checks.py": "# audit: allow unregistered-test: run by hand\ndef test_it():\n    pass\n",
    }
    report = checkout.app(MAIN, files).json("check")
    assert (rules(report), [each["rule"] for each in report["waived"]]) == (
        [],
        ["stale-anchor", "unregistered-test"],
    )
