"""`unreached-code`, and the missing roots that are reported in its place."""

import json

import pytest

from tests.audit.check.conftest import MAIN, owed_table
from tests.audit.records.support import SETTINGS, SPEC, part

PRICES = """
    def total(cents):
        return rounded(cents)

    def rounded(cents):
        return step(cents) * 5

    def step(cents):
        return cents // 5
"""
CLI = "from app.prices import total\n\ndef main():\n    print(total(int(input())))\n"
COUPONS = """
    class Book:
        def apply(self, cents):
            return self.less(cents, 500)

        def less(self, cents, off):
            return cents - off

        def expire(self):
            print("expired")
"""
SERVER = """
    from fastapi import FastAPI
    from app.prices import total

    api = FastAPI()

    @api.get("/")
    def home(token):
        if not token:
            raise ValueError("no token")
        return total(1)
"""
MANY = {f"app/job{n}.py": "".join(f"def run{n}{m}():\n    print({m})\n" for m in range(5)) for n in range(3)}


@pytest.fixture
def till(checkout):
    checkout.app(CLI, {"app/prices.py": PRICES}).commit("Start")
    return checkout


def checked(repo, *options):
    result = repo.run("check", "--only", "reachability", "--format", "json", *options)
    return result.exit_code, json.loads(result.stdout)


def dead(repo, *options):
    findings = checked(repo, *options)[1]["findings"]
    return {each["symbol"]: each for each in findings if each["rule"] == "unreached-code"}


@pytest.mark.parametrize(
    ("added", "cause"),
    [
        ("async def check():\n    print(1)\ncheck()\n", "never awaits or iterates the result (app/cli.py:7)"),
        (
            "import fastapi\n@fastapi.APIRouter().get('/')\ndef check():\n    print(1)\n",
            "a router or group that production never includes (app/cli.py:6)",
        ),
    ],
)
def test_a_call_or_registration_that_runs_nothing_is_given_as_the_cause(till, added, cause):
    till.write({"app/cli.py": CLI + added})
    assert cause in dead(till, "--since", "main")["app.cli.check"]["message"]


def test_an_override_that_only_raises_is_there_for_its_abstract_base(checkout):
    checkout.app("""
        import abc
        class Shape(abc.ABC):
            @abc.abstractmethod
            def area(self): ...
        class Line(Shape):
            def area(self): raise TypeError("a line has no area")
            def volume(self): raise TypeError("nothing asks for this")
        def main(): print(Line())
    """)
    assert list(dead(checkout)) == ["app.cli.Line.volume"]


@pytest.mark.parametrize(
    ("call", "is_wired"),
    [("print(limit(1))", False), ("limit(int(input()))", True), ("limit('jobs.csv')", True)],
)
@pytest.mark.parametrize("script", ["scripts/try/__main__.py", "app/limit.py"])
def test_trying_a_function_on_literals_does_not_wire_it_in(checkout, script, call, is_wired):
    run = "if __name__ == '__main__':\n    %s\n"
    checkout.commit("Start", {"app/__init__.py": "", "app/cli.py": MAIN + run % "main()"})
    files = {
        script: f"from app.limit import limit\n{call}\n",
        "app/limit.py": "def limit(n):\n    print(n)\n",
    }
    files["app/limit.py"] += run % call if script == "app/limit.py" else ""
    assert list(dead(checkout.write(files), "--since", "main")) == ([] if is_wired else ["app.limit.limit"])


def test_a_class_that_is_only_imported_is_dead(till):
    cli = f"from app.kinds import Order, Refund, Stock as Store\n{CLI}print(Order, Store)\n"
    kinds = "".join(f"class {name}:\n    size = 1\n" for name in ("Order", "Refund", "Stock"))
    assert list(dead(till.write({"app/cli.py": cli, "app/kinds.py": kinds}))) == ["app.kinds.Refund"]


def test_helpers_that_are_shipped_for_tests_are_no_finding(till):
    till.write({"app/testing/orders.py": "def check(order):\n    assert order > 0\n"})
    assert checked(till, "--since", "main")[1]["findings"] == []


def test_a_feature_that_is_tested_and_never_wired_in_fails(till):
    test = "from app.coupons import Book\n\ndef test_it():\n    assert Book().apply(600) == 100\n"
    till.write({"app/coupons.py": COUPONS, "tests/test_coupons.py": test})
    (finding,) = dead(till, "--since", "main").values()
    assert (finding["symbol"], finding["line"], finding["lines"]) == ("app.coupons.Book", 1, 9)
    assert finding["members"] == [f"app.coupons.Book.{name}" for name in ("apply", "expire", "less")]
    assert "test-only" in finding["message"]
    assert "tests/test_coupons.py:4" in finding["message"]
    assert [till.run(command, "--since", "main").exit_code for command in ("check", "reachability")] == [1, 1]


def test_an_orphaned_cluster_names_the_call_that_went(till):
    till.write({"app/prices.py": PRICES.replace("return rounded(cents)", "return cents")})
    (finding,) = dead(till, "--since", "main").values()
    assert (finding["members"], finding["line"]) == (["app.prices.rounded", "app.prices.step"], 4)
    assert "removed its last call, from app.prices.total (app/prices.py:2" in finding["message"]


def test_functions_that_only_call_each_other_are_one_cluster(till):
    cycle = "\n    def odd(n):\n        return even(n)\n\n    def even(n):\n        return odd(n)\n"
    found = dead(till.write({"app/prices.py": PRICES + cycle + "\n    def lone():\n        pass\n"}))
    assert {name: len(each["members"]) for name, each in found.items()} == {
        "app.prices.odd": 2,
        "app.prices.lone": 1,
    }


def test_without_since_it_fails_only_when_asked_to(till):
    till.write({"app/coupons.py": COUPONS})
    assert (checked(till)[0], list(dead(till))) == (0, ["app.coupons.Book"])
    assert checked(till.write({SETTINGS: 'fail-on = ["unreached-code"]'}))[0] == 1


def test_old_dead_code_may_move_and_be_renamed_but_not_grow(till):
    till.commit("Leave some behind", {"app/coupons.py": COUPONS})
    till.git("mv", "app/coupons.py", "app/offers.py")
    till.write({"app/offers.py": COUPONS.replace("expire(", "lapse(")})
    assert checked(till, "--since", "main")[0] == 0
    till.write({"app/offers.py": COUPONS + "\n        def renew(self):\n            print(1)\n"})
    assert [each["members"] for each in dead(till, "--since", "main").values()] == [["app.offers.Book.renew"]]


def test_deleting_a_dead_namesake_does_not_hide_an_orphan(till):
    till.commit("Leave some behind", {"app/old.py": "def step(cents):\n    return cents // 5\n"})
    till.git("rm", "--quiet", "app/old.py")
    till.write({"app/prices.py": PRICES.replace("step(cents) * 5", "cents")})
    assert list(dead(till, "--since", "main")) == ["app.prices.step"]


@pytest.mark.parametrize(
    ("files", "symbol"),
    [
        (
            {"app/prices.py": PRICES + "\n    class Overdrawn(ValueError):\n        pass\n"},
            "app.prices.Overdrawn",
        ),
        ({"app/rates.py": "VAT = 19\n"}, "app.rates"),
        ({"app/spare.py": "def one():\n    pass\n\ndef two():\n    pass\n"}, "app.spare"),
    ],
)
def test_classes_and_files_are_heads_too(till, files, symbol):
    assert list(dead(till.write(files), "--since", "main")) == [symbol]


DECLARATIONS = """
    from abc import ABC, abstractmethod
    from typing import TYPE_CHECKING, Protocol, overload

    if TYPE_CHECKING:
        def typed(): return 1

    class Priced(Protocol):
        def price(self): pass

    class Base(ABC):
        @abstractmethod
        def ring(self): print("ring")
        def open(self): raise NotImplementedError
        def close(self): pass

    class Till(Base):
        def ring(self): return 1
        def open(self): return 2
        def close(self): return 3
        def __repr__(self): return "till"

    @overload
    def total(cents: int) -> int: ...
    def total(cents):
        till = Till()
        return till.ring() + till.open() + till.close()
"""


@pytest.mark.parametrize(
    "files",
    [
        {"app/prices.py": DECLARATIONS},
        {"scripts/fill.py": "def fill():\n    pass\n\nif __name__ == '__main__':\n    fill()\n"},
        {"app/vendor/six.py": COUPONS},
        {"app/book_pb2.py": "# @generated\ndef encode():\n    pass\n"},
        {"examples/book.py": COUPONS},
        {"app/settings.py": "DEBUG = False\n"},
        {"app/prices.py": PRICES + "\n    import orm\n    class Row(orm.Model):\n        size = 1\n"},
    ],
)
def test_what_cannot_be_shown_to_be_dead_passes(till, files):
    assert dead(till.write(files)) == {}


@pytest.mark.parametrize("path", ["app/book.py", "app/vendor/book.py"])
def test_a_change_cannot_mark_its_own_code_as_foreign(till, path):
    exit_code, report = checked(till.write({path: "    # @generated" + COUPONS}), "--since", "main")
    assert (exit_code, [each["path"] for each in report["findings"]]) == (1, [path])
    till.commit("Generate it")
    more = {path: "    # @generated" + COUPONS + PRICES, "app/vendor/six.py": PRICES}
    assert list(dead(till.write(more), "--since", "main")) == (
        [] if "vendor" in path else ["app.vendor.six.total"]
    )


def test_files_that_look_like_plugins_fail_when_their_import_is_removed(till):
    jobs = {f"app/jobs/job{n}.py": f"def run():\n    print({n})\n" for n in range(3)}
    wiring = "from app.jobs import job0, job1, job2\nfor job in (job0, job1, job2):\n    job.run()\n"
    till.write({**jobs, "app/cli.py": CLI + wiring}).commit("Add jobs")
    exit_code, report = checked(till.write({"app/cli.py": CLI}), "--since", "main")
    assert (exit_code, [each["path"] for each in report["findings"]]) == (1, list(jobs))


def test_an_owed_head_excuses_its_cluster_until_the_row_goes(till):
    unwired = PRICES.replace("return rounded(cents)", "return cents")
    debt = owed_table(("`app/prices.py::rounded`", "unreached", "`KV-TRIM`"))
    till.write({"app/prices.py": unwired, SPEC: debt})
    assert dead(till, "--since", "main") == {}
    till.commit("Owe it")
    assert list(dead(till.write({SPEC: "# Trim"}), "--since", "main")) == ["app.prices.rounded"]


def test_a_framework_with_no_root_gives_the_line_that_mends_it(till):
    till.write({"app/web.py": SERVER})
    exit_code, report = checked(till, "--since", "main")
    assert (exit_code, report["findings"], till.run("reachability").exit_code) == (3, [], 3)
    (cause,) = part(report, "reachability")["could_not_check"]
    line = cause.rpartition("settings: ")[2]
    assert line == 'entry = ["app/web.py::api"]'
    exit_code, report = checked(till.write({SETTINGS: line}))
    assert (exit_code, dead(till)) == (0, {})


def test_a_missing_root_hides_no_other_finding_and_stops_no_other_change(till):
    till.commit("Serve", {"app/web.py": SERVER})
    assert checked(till.write({"app/cli.py": CLI + "    print()\n"}), "--since", "main")[0] == 0
    assert checked(till.write({"app/coupons.py": COUPONS}), "--since", "main")[0] == 1


def test_a_mostly_dead_package_lacks_a_root_unless_the_change_killed_it(till):
    till.write(MANY)
    assert checked(till, "--since", "main")[0] == 1
    exit_code, report = checked(till)
    assert (exit_code, report["findings"]) == (3, [])
    assert "15 of the 19 functions in app look dead" in part(report, "reachability")["could_not_check"][0]


def test_code_that_an_unreadable_file_names_is_not_called_dead(checkout):
    checkout.app("from app import shop\n" + MAIN, {"app/shop.py": CLI + "main(", "app/prices.py": PRICES})
    assert (checked(checkout)[0], dead(checkout)) == (3, {})


def test_the_first_screen_has_the_summary_and_then_the_largest_finding(till):
    till.write({"app/a.py": "def small():\n    pass\n", "app/coupons.py": COUPONS})
    for command in ("check", "reachability"):
        text = till.run(command, "--since", "main").stdout
        assert text.startswith("2 findings, 2 failing\n")
        assert text.index("app/coupons.py:1") < text.index("app/a.py:1")
    assert ["pins" in till.run("check", *options).stdout for options in ((), ("--all",))] == [False, True]


def test_a_class_that_only_a_deployment_file_names_is_not_dead(checkout):
    files = {"app/jobs.py": "class WorkerSettings:\n    functions = []\n"}
    checkout.app("def main(): pass", {**files, "Procfile": "worker: arq app.jobs.WorkerSettings\n"})
    assert checkout.json("reachability")["findings"] == []


def test_an_environment_variable_that_another_file_reads_is_not_unused(checkout):
    read = 'import os\nwait = os.getenv("SHOP_WAIT")\n'
    checkout.app('import os, app.old\ndef main(): print(os.getenv("SHOP_WAIT"))', {"app/old.py": read})
    assert checkout.json("reachability")["findings"] == []
