"""`guard-lost`, `stub-in-production`, `unused-setting`, and tests of nothing but a mock."""

import textwrap

import pytest

from tests.audit.check.conftest import owed_table
from tests.audit.records.support import rules

CLI = """import argparse
from app.core import place, refund

def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("wanted", type=int)
    args = parser.parse_args()
    print(place(args.wanted, int(input())), refund(args.wanted))
"""
CORE = """import os, sys, lib

def check_stock(wanted, stock):
    if wanted > stock:
        raise ValueError("out of stock")

def place(wanted, stock):
    check_stock(wanted, stock)
    return stock - wanted

def refund(count):
    check_stock(count, 100)
    if count < 0:
        raise ValueError("negative")
    return count * 5

def later(count):
    return 0  # TODO: ask the carrier
"""
CALL, RESULT = "    check_stock(wanted, stock)\n", "    return stock - wanted\n"
REFUSAL = '    if count < 0:\n        raise ValueError("negative")\n'
TRY = "    try:\n        check_stock(wanted, stock)\n"


@pytest.fixture
def store(checkout):
    checkout.app(CLI, {"app/core.py": CORE}).commit("Start")
    return checkout


def failing(repo):
    report = repo.json("check", "--since", "main", "--skip", "gates")
    return [each["rule"] for each in report["findings"] if each["fails"]]


def edited(store, old, new):
    assert old in CORE
    return store.write({"app/core.py": CORE.replace(old, new)})


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (REFUSAL, ""),
        (CALL, ""),
        (CALL, TRY + "    except ValueError:\n        pass\n"),
        (CALL, TRY + "    except Exception as error:\n        print(error)\n"),
        (CALL, f"    with lib.suppress(ValueError):\n    {CALL}"),
        (CALL, f'    if os.environ.get("STRICT"):\n    {CALL}'),
        ("if count < 0", 'if count < 0 and not os.getenv("LAX")'),
    ],
)
def test_a_guard_that_is_deleted_swallowed_or_optional_is_lost(store, old, new):
    assert failing(edited(store, old, new)) == ["guard-lost"]
    core = (store.root / "app/core.py").read_text()
    name = "def place" if old == CALL else "def refund"
    waived = core.replace(name, f"# audit: allow guard-lost: the database refuses it now\n{name}")
    assert rules(
        store.write({"app/core.py": waived}).json("check", "--since", "main", "--skip", "gates")
    ) in (
        [],
        ["swallowed-error"],
    )


@pytest.mark.parametrize(
    "guard", [REFUSAL.replace("if ", "if strict and "), "    if strict:\n" + textwrap.indent(REFUSAL, "    ")]
)
def test_a_guard_behind_a_new_flag_is_lost(store, guard):
    flag = '    parser.add_argument("--strict", action="store_true")\n    args ='
    cli = CLI.replace("    args =", flag).replace("refund(args.wanted", "refund(args.wanted, args.strict")
    core = CORE.replace("refund(count)", "refund(count, strict)").replace(REFUSAL, guard)
    assert failing(store.write({"app/cli.py": cli, "app/core.py": core})) == ["guard-lost"]


def test_a_guard_behind_a_switch_that_is_set_elsewhere_is_lost(store):
    core = CORE.replace(CALL, f"    if STRICT:\n    {CALL}").replace("    check_stock(count, 100)\n", "")
    store.commit("Check once", {"app/core.py": CORE.replace("    check_stock(count, 100)\n", "")})
    assert failing(store.write({"app/core.py": core + 'STRICT = os.getenv("STRICT")\n'})) == ["guard-lost"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("count < 0", "count <= 0"),
        (REFUSAL, "    lib.validate(count)\n"),
        (f"{REFUSAL}    return count * 5\n", "    if count >= 0:\n        return count * 5\n"),
        (REFUSAL, "    if count < 0:\n        return 0\n"),
        (CALL, TRY + "    except ValueError:\n        return 0\n"),
        (CALL, TRY + "        lib.ship()\n    except ValueError:\n        pass\n"),
        (CALL, TRY + "    except KeyError:\n        pass\n"),
        (
            RESULT,
            f'    if os.environ.get("BULK"):\n        check_stock(wanted, 9)\n        lib.ship()\n{RESULT}',
        ),
        (
            f"{REFUSAL}    return count * 5\n",
            f"    return cents(count)\n\ndef cents(n):\n{REFUSAL.replace('count', 'n')}    return n * 5\n",
        ),
    ],
)
def test_a_guard_that_is_reworded_moved_or_acted_on_is_not_lost(store, old, new):
    assert failing(edited(store, old, new)) == []


def test_new_statements_that_can_never_run_fail(store):
    for added in ("    if False:\n        wanted *= 2\n", "    if stock and 0:\n        lib.ship()\n"):
        assert failing(edited(store, RESULT, added + RESULT)) == ["unreachable-statement"]
    assert failing(edited(store, RESULT, RESULT + "    lib.ship()\n")) == ["unreachable-statement"]
    store.commit("Ship later")
    assert failing(edited(store, RESULT, RESULT.replace("-", "+") + "    lib.ship()\n")) == []


@pytest.mark.parametrize(
    "idiom", ["    yield\n", "    if False:\n        import hidden\n", "    return None\n"]
)
def test_a_statement_that_is_not_meant_to_run_passes(store, idiom):
    assert failing(edited(store, RESULT, RESULT + idiom)) == []


def test_a_new_debt_and_a_skip_with_a_reason_pass_and_are_shown(store):
    test = "import pytest\nfrom app.core import place\n\n%sdef test_it():\n    assert place(1, 3) == 2\n"
    old = ("`app/core.py::later`", "unreached", "`SHIP`")
    store.commit("Test", {"tests/test_core.py": test % "", ".agents/specs/SHIP.md": owed_table(old)})
    store.write(
        {
            "tests/test_core.py": test % '@pytest.mark.skip(reason="the carrier is offline")\n',
            "app/extra.py": "def wrap():\n    print(1)\n",
            ".agents/specs/SHIP.md": owed_table(old, ("`app/extra.py::wrap`", "unreached", "`SHIP`")),
        }
    )
    result = store.run("check", "--since", "main", "--skip", "gates")
    assert result.exit_code == 0
    assert "test_it is skipped: the carrier is offline" in result.output
    assert "new debt at .agents/specs/SHIP.md:5: `app/extra.py::wrap`" in result.output
    assert "core.py::later" not in result.output


def test_deleting_other_code_excuses_no_removed_check(store):
    test = "from app.core import place\n\ndef test_it():\n    assert place(1, 3) == 2\n"
    store.commit("Test", {"tests/test_core.py": test + "    assert place(2, 9) > 5\n"})
    store.git("checkout", "--quiet", "-b", "work")
    core = CORE[: CORE.index("def later")]
    store.commit("Remove shipping", {"tests/test_core.py": test, "app/core.py": core})
    assert failing(store) == ["relaxed-gate"]


def test_an_unrelated_script_is_no_reader_of_a_setting(checkout):
    run = "import argparse\nif __name__ == '__main__':\n    parser = argparse.ArgumentParser()\n"
    flag = "    parser.add_argument('--output')\n    args = parser.parse_args()\n"
    checkout.write(
        {
            "app/__init__.py": "",
            "app/main.py": run + flag,
            "dev/soak.py": f"{run}{flag}    print(args.output)\n",
        }
    )
    assert [each["path"] for each in checkout.findings("unused-setting")] == ["app/main.py"]


def test_a_guard_may_go_with_its_feature(store):
    core = CORE[: CORE.index("def refund")] + CORE[CORE.index("def later") :]
    cli = CLI.replace(", refund(args.wanted)", "").replace(", refund", "")
    assert failing(store.write({"app/cli.py": cli, "app/core.py": core})) == []


@pytest.mark.parametrize(
    ("body", "is_stub"),
    [
        ("return 0  # TODO: real score", True),
        ('"""Placeholder."""\n    return []', True),
        ("raise NotImplementedError", True),
        ("return 0", False),
        ("return n * 2  # TODO: tune the factor", False),
    ],
)
def test_a_placeholder_that_production_reaches_fails(store, body, is_stub):
    edited(store, RESULT, f"    return stock - score(wanted)\n\ndef score(n):\n    {body}\n")
    assert failing(store) == ["stub-in-production"] * is_stub


def test_an_old_placeholder_fails_when_it_is_wired_in_and_not_again(store):
    assert failing(edited(store, RESULT, "    return stock - later(wanted)\n")) == ["stub-in-production"]
    store.commit("Wire it in")
    assert failing(edited(store, RESULT, "    return stock + later(wanted)\n")) == []


@pytest.mark.parametrize(
    ("condition", "asks"),
    [
        ('"PYTEST_CURRENT_TEST" in os.environ', True),
        ('"pytest" in sys.modules', True),
        ('os.getenv("APP_TESTING")', True),
        ('os.getenv("LATEST")', False),
        ('"pytest" in lib.tools()', False),
    ],
)
def test_production_may_not_ask_whether_tests_are_running(store, condition, asks):
    edited(store, RESULT, f"    if {condition}:\n        return 42\n{RESULT}")
    assert failing(store) == ["stub-in-production"] * asks


FLAG = '    parser.add_argument("--dry-run", action="store_true")\n    args ='
CONFIG = """from dataclasses import asdict, dataclass

@dataclass
class Config:
    limit: int = 9

config = Config()
"""
COMMAND = "import click\n\n@click.command()\n@click.option('--size')\ndef run(size):\n    print(1)\n\nrun()\n"


@pytest.mark.parametrize(
    ("unread", "reader"),
    [
        (CLI.replace("    args =", FLAG), "    print(args.dry_run)\n"),
        (CLI.replace("    args =", FLAG), "    print(vars(args))\n"),
        (CLI.replace("    args =", FLAG), "    argparse.launch(args)\n"),
        (CONFIG + CLI, "    print(config.limit)\n"),
        (CONFIG + CLI, "    print(asdict(config))\n"),
        (f"import os\nDEPTH = int(os.environ.get('APP_DEPTH', 1))\n{CLI}", "    print(DEPTH)\n"),
    ],
)
def test_a_setting_must_have_a_reader(store, unread, reader):
    assert failing(store.write({"app/cli.py": unread})) == ["unused-setting"]
    assert store.run("check").exit_code == 0
    assert failing(store.write({"app/cli.py": unread + reader})) == []


def test_a_commands_option_must_be_used(store):
    assert failing(store.write({"app/cli.py": CLI + COMMAND})) == ["unused-setting"]
    assert failing(store.write({"app/cli.py": CLI + COMMAND.replace("print(1", "print(size")})) == []


@pytest.mark.parametrize(
    ("body", "is_idle"),
    [
        ("pay = Mock(return_value=5)\nassert pay() == 5", True),
        ("till = Mock()\ntill.ring(1)\ntill.ring.assert_called_once_with(1)", True),
        ('with patch("app.core.place", return_value=7):\n    assert core.place(1, 2) == 7', True),
        ('with patch("app.core.check_stock"):\n    assert core.place(3, 2) == -1', False),
        ('with patch("app.core.place", return_value=7):\n    assert place(1, 2) == 1', False),
        ("stock = Mock(return_value=5)\nassert place(1, stock()) == 4", False),
        ("pay = Mock(wraps=place)\nassert pay(1, 2) == 1", False),
    ],
)
def test_a_test_of_nothing_but_its_own_mock_cannot_fail(store, body, is_idle):
    imports = "from unittest.mock import Mock, patch\nfrom app import core\nfrom app.core import place\n"
    store.write({"tests/test_pay.py": f"{imports}\ndef test_pay():\n{textwrap.indent(body, '    ')}\n"})
    assert failing(store) == ["test-cannot-fail"] * is_idle


@pytest.mark.parametrize(
    ("test", "others", "fails"),
    [
        ("#ifdef SHOP_NEW_LIMITS", {}, True),
        ("#  if defined(USE_LIMITS) // soon", {}, True),
        ("#if LIMITS_ENABLED", {}, True),
        ("#ifdef SHOP_NEW_LIMITS", {"Makefile": "CXXFLAGS = -DSHOP_NEW_LIMITS\n"}, False),
        ("#ifdef SHOP_NEW_LIMITS", {"config.h.in": "#cmakedefine SHOP_NEW_LIMITS\n"}, False),
        ("#ifdef SHOP_NEW_LIMITS // audit: allow unreachable-statement: the packager sets it", {}, False),
        ("#ifndef SHOP_NEW_LIMITS", {}, False),
        ("#ifdef SHOP_OLD_SWITCH", {}, False),
        ("#ifdef _WIN32", {}, False),
        ("#ifdef SO_REUSEPORT", {}, False),
        ("#ifdef OPENSSL_IS_BORINGSSL", {}, False),
    ],
)
def test_new_code_under_a_macro_that_nothing_defines_fails(checkout, test, others, fails):
    start = "#include <openssl/ssl.h>\n#ifdef SHOP_OLD_SWITCH\n#endif\n"
    checkout.write({"main.cpp": start + "int main() {\n  return getchar();\n}\n"}).commit("Start")
    changed = (
        f"void note() {{ puts(0); }}\nint main() {{\n{test}\n  note();\n#endif\n  return getchar();\n}}\n"
    )
    checkout.write({"main.cpp": start + changed, **others})
    assert failing(checkout) == ["unreachable-statement"] * fails


VIEWS = """from typing import Annotated
from fastapi import APIRouter, Depends, FastAPI
from lib import IsAuthenticated, LoginRequiredMixin, View, get_current_user, login_required, verify_token

CurrentUser = Annotated[str, Depends(get_current_user)]
router = APIRouter(dependencies=[Depends(verify_token)])
app = FastAPI()

@app.get("/a")
def orders(user=Depends(get_current_user)): return 1

@app.get("/b", dependencies=[Depends(verify_token)])
def stock(): return 2

@app.get("/c")
def profile(user: CurrentUser): return 3

@login_required
def export(request): return 4

class Report(LoginRequiredMixin, View):
    pass

class Items(View):
    permission_classes = [IsAuthenticated]

def main(): app.mount(export, Report, Items)
"""


@pytest.mark.parametrize(
    ("edits", "fails"),
    [
        ({"user=Depends(get_current_user)": ""}, True),
        ({'"/b", dependencies=[Depends(verify_token)]': '"/b"'}, True),
        ({"user: CurrentUser": ""}, True),
        ({"@login_required\n": ""}, True),
        ({"(LoginRequiredMixin, View)": "(View)"}, True),
        ({"[IsAuthenticated]": "[]"}, True),
        ({"APIRouter(dependencies=[Depends(verify_token)])": "APIRouter()"}, True),
        ({"@login_required\n": "# audit: allow guard-lost: the export is public now\n"}, False),
        ({"@login_required": '@lib.permission_required("export")'}, False),
        ({"user=Depends(get_current_user)": "user: CurrentUser"}, False),
        ({"user: CurrentUser": "", "FastAPI()": "FastAPI(dependencies=[Depends(verify_token)])"}, False),
        ({"@login_required\n": "", "return 4": "return verify_token(request)"}, False),
        ({"@login_required\ndef export(request): return 4\n": "", "(export, ": "("}, False),
    ],
)
def test_a_view_that_loses_its_last_access_check_fails(checkout, edits, fails):
    checkout.app(VIEWS).commit("Start")
    changed = VIEWS
    for old, new in edits.items():
        changed = changed.replace(old, new)
    assert failing(checkout.write({"app/cli.py": changed})) == ["guard-lost"] * fails


def test_a_refusal_that_becomes_a_message_is_lost(store):
    assert failing(edited(store, 'raise ValueError("negative")', 'print("negative")')) == ["guard-lost"]


@pytest.mark.parametrize(
    "added",
    [
        '    if hasattr(sys, "_called_from_test"):\n        return 0\n',
        "    from unittest.mock import MagicMock\n    MagicMock().charge(wanted)\n",
    ],
)
def test_a_mock_or_pytests_marker_in_production_fails(store, added):
    assert failing(edited(store, RESULT, added + RESULT)) == ["stub-in-production"]


def test_an_unread_environment_variable_that_is_indexed_fails(store):
    added = 'LIMIT = os.environ["SHOP_LIMIT"]\n\ndef check_stock('
    assert failing(edited(store, "def check_stock(", added)) == ["unused-setting"]


@pytest.mark.parametrize(
    ("claim", "fails"), [("core.place(1, 2) == 7", True), ("core.refund(1) == 5", False)]
)
def test_a_test_of_what_it_monkeypatched_cannot_fail(store, claim, fails):
    patch = 'monkeypatch.setattr(core, "place", lambda wanted, stock: 7)'
    test = f"from app import core\ndef test_place(monkeypatch):\n    {patch}\n    assert {claim}\n"
    assert failing(store.write({"tests/test_patched.py": test})) == ["test-cannot-fail"] * fails


def test_removing_the_last_program_does_not_make_new_code_reached(store):
    store.write({"pyproject.toml": '[project]\nname = "app"\n', "app/extra.py": "def spare(): return 1\n"})
    assert "relaxed-gate" in failing(store)
    waived = "library = true  # audit: allow relaxed-gate: the command moved to its own package\n"
    assert "relaxed-gate" not in failing(store.write({".agents/audit.toml": waived}))


@pytest.mark.parametrize("is_deleted", [True, False])
def test_the_test_of_a_decorator_may_go_only_with_the_decorator(store, is_deleted):
    test = "def test_twice():\n    @repeat\n    def one(): return 1\n    assert one() == [1, 1]\n"
    decorator = "def repeat(function):\n    return lambda: [function(), function()]\n"
    store.write({"app/loops.py": decorator, "tests/test_loops.py": "from app.loops import repeat\n" + test})
    store.commit("Repeat")
    store.write({"tests/test_loops.py": "", "app/loops.py": "" if is_deleted else decorator})
    assert failing(store) == ([] if is_deleted else ["relaxed-gate"])
