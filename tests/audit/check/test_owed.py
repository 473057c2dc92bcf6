"""`audit owed` compares the rows with the code, the gates and the tracker."""

import sys

import pytest

from tests.audit.check.conftest import DEBT, MAIN, OPT_IN, TRIM, WIRED, owed_table
from tests.audit.records.support import SETTINGS, SPEC, found, messages, rules

UNOWED = ("unreached-guard", "app/cache.py", 2)


def test_a_dead_guard_needs_an_open_row(shop):
    assert found(shop.json("owed")) == [UNOWED]
    assert shop.run("owed").exit_code == 1
    result = shop.write({SPEC: DEBT}).run("owed")
    assert (result.exit_code, shop.run("reachability").exit_code) == (0, 0)
    assert "1 row: 1 open, 0 closed, 0 ambiguous" in result.stdout


@pytest.mark.parametrize(
    "entry",
    [
        "**`trim` has only test callers.**",
        "`app.cache.trim` awaits eviction.",
        "Wire `trim()` in.",
        "`app.cache:trim` waits.",
        "**app/cache.py::trim** waits.",
        "The refusal at `app/cache.py:2`.",
        "[The refusal](../../app/cache.py#L2-L3) is dead.",
        "`cache.py:1` (`trim`) is test-only.",
        "`app/cache.py::trim`, which W1 failed to discharge.",
    ],
)
def test_ways_to_name_a_guard(shop, entry):
    assert shop.write({SPEC: f"## Owed\n- {entry} Owner: W2.\n"}).run("owed").exit_code == 0


@pytest.mark.parametrize(
    "spec",
    [
        "## Owed\n- ~~`app/cache.py::trim`~~ CLOSED by W2.",
        "## Owed\n- Tidy `app/cache.py`. Owner: W2.",
        "## Owed\n- `app/other.py::trim` is unreached. Owner: W2.",
        "## Design\n- `app/cache.py::trim` is test-only. Owner: W2.",
    ],
)
def test_what_does_not_excuse_a_guard(shop, spec):
    assert UNOWED in found(shop.write({SPEC: spec, "app/other.py": "def trim(): pass"}).json("owed"))


def test_a_guard_on_a_dead_branch_of_a_live_function_stays_owed(shop):
    cache = "def trim(pages, strict=False):\n    if strict:\n        assert pages\n"
    shop.write({"app/cli.py": WIRED, "app/cache.py": cache})
    assert rules(shop.json("owed")) == ["unreached-guard"]
    shop.write({SPEC: owed_table(("`app/cache.py::trim`", "unreached", "W2"))})
    assert shop.json("owed")["findings"] == []


def test_a_row_about_a_scope_covers_the_places_that_enter_it(shop):
    scope = "class Pin:\n    def __enter__(self): pass\n    def __exit__(self, *error): pass\n"
    shop.write({"app/cache.py": scope + "def trim(pages):\n    with Pin():\n        pass\n"})
    assert rules(shop.json("owed")) == ["unreached-guard"]
    shop.write({SPEC: owed_table(("`app/cache.py::Pin`", "test-only", "W2"))})
    assert shop.json("owed")["findings"] == []


def test_cpp_and_rust_guards_are_owed_the_same_way(repo):
    repo.write(
        {
            "src/main.cpp": "int main() { return 0; }\n",
            "src/pool.h": "struct Pool { void Evict(int pages); };\n",
            "src/pool.cpp": '#include "pool.h"\nvoid Pool::Evict(int n) {\n  if (n < 0) throw 1;\n}\n',
            "Cargo.toml": '[package]\nname = "ring"\n',
            "src/main.rs": "fn main() {}\nstruct Ring;\nimpl Ring { fn turn(n: u8) { assert!(n > 0); } }\n",
        }
    )
    assert rules(repo.json("owed")) == ["unreached-guard"] * 2
    rows = [(f"`{each}`", "unreached", "W2") for each in ("pool.h::Pool::Evict", "src/main.rs::Ring::turn")]
    assert repo.write({SPEC: owed_table(*rows)}).json("owed")["findings"] == []


@pytest.mark.parametrize(
    "anchor", ["app/cache.py::gone", "lib/gone.py::trim", "app/cli.py::trim", "Pool.gone", "app/gone.py"]
)
def test_an_anchor_that_resolves_to_no_definition(shop, anchor):
    shop.write({"app/cli.py": WIRED, SPEC: owed_table((f"`{anchor}`", "test-only", "W2"))})
    assert found(shop.json("owed")) == [("stale-anchor", SPEC, 4)]


def test_closed_rows_and_proposed_code_need_not_resolve(shop):
    spec = (
        DEBT.replace("It is settled", "`app/cli.py::evict` calls it") + "\n- `app/cache.py::old`. RETIRED.\n"
    )
    assert shop.write({SPEC: spec}).run("check").exit_code == 0


@pytest.mark.parametrize(
    ("cli", "claim", "expected"),
    [
        (WIRED, "test-only", ["owed-paid"]),
        (WIRED, "unreached", ["owed-paid"]),
        (WIRED, "opt-in", ["owed-paid"]),
        (WIRED, "production", []),
        (OPT_IN, "test-only", ["owed-paid"]),
        (OPT_IN, "opt-in", []),
        (OPT_IN, "production", ["owed-overclaim"]),
        (None, "production", ["owed-overclaim"]),
        (None, "opt-in", ["owed-overclaim"]),
        (None, "Test only", []),
    ],
)
def test_a_row_against_the_graph(shop, cli, claim, expected):
    shop.write(
        {SPEC: owed_table(("`app/cache.py::trim`", claim, "W2")), **({"app/cli.py": cli} if cli else {})}
    )
    assert found(shop.json("owed")) == [(rule, SPEC, 4) for rule in expected]


def test_test_only_claims_too_much_when_no_test_reaches_it(shop):
    report = shop.write({SPEC: DEBT, "tests/test_cache.py": ""}).json("owed")
    assert messages(report) == "this row says test-only, but app.cache.trim is unreached"


def test_a_claim_in_prose_is_paid_too(shop):
    spec = "## Owed\n- **`trim` has only test callers.** Owner: W2.\n- Time `trim` on ARM. Owner: W2.\n"
    assert found(shop.write({SPEC: spec, "app/cli.py": WIRED}).json("owed")) == [("owed-paid", SPEC, 2)]


@pytest.mark.parametrize(
    "spec",
    [
        "| Owed | Why it is open |\n|---|---|\n| `app/flags.py::trim` (W2) | Only a test calls it. |",
        "| Owed | Why it is open |\n|---|---|\n| Trimming (W2) | `app/flags.py::trim` has no caller. |",
        "- Wire `trim` in. Owner: W2.",
        "- `trim` is unreached until W2 lands. Closes when it is called in production. Owner: W2.",
    ],
)
def test_a_row_in_free_form_excuses_its_guard_until_it_is_paid(checkout, spec):
    checkout.app(MAIN, {"app/flags.py": TRIM, SPEC: f"## Owed\n{spec}"})
    assert checkout.json("owed")["findings"] == []
    checkout.write({"app/cli.py": WIRED.replace("cache", "flags")})
    assert rules(checkout.json("owed")) == ["owed-paid"]


@pytest.mark.parametrize(
    ("cli", "entry"),
    [
        (WIRED, "If W3 lands, `trim` becomes unreachable."),
        (WIRED, "`trim` is no longer test-only, and needs timing."),
        (WIRED, "Time `trim` with `--unused`."),
        (WIRED, "One branch of `trim` is unreached."),
        (MAIN, "`trim` waits. Closes when it is called in production."),
    ],
)
def test_conditions_and_denials_claim_nothing(shop, cli, entry):
    assert (
        shop.write({"app/cli.py": cli, SPEC: f"## Owed\n- {entry} Owner: W2."}).json("owed")["findings"] == []
    )


def test_a_possible_chain_pays_nothing(shop):
    cli = "import sys\nfrom app import cache\n\ndef main():\n    getattr(cache, sys.argv[1])(1)\n"
    assert shop.write({SPEC: DEBT, "app/cli.py": cli}).json("owed")["findings"] == []


def test_closing_a_row_does_not_reach_its_code(shop):
    shop.write(
        {"app/cache.py": "def trim(pages): pass", SPEC: "## Owed\n- `trim` is test-only. CLOSED by W2."}
    )
    assert rules(shop.json("owed")) == ["owed-overclaim"]


def test_a_row_is_paid_when_its_gate_goes_red(shop):
    command = f"{sys.executable} -c 'import app.cli, sys; sys.exit(app.cli.main() != 1)'"
    files = {
        "app/cli.py": "from app.cache import trim\n\ndef main():\n    return trim(1)\n",
        "app/cache.py": "def trim(pages):\n    return pages\n",
        ".agents/gates/KV-TRIM.toml": f'command = "{command}"\n[[mutations]]\n'
        'caller = "app/cli.py::main"\ncallee = "trim"\n',
        SPEC: "## Owed\n| What | Owner | Closes when |\n|---|---|---|\n"
        "| Proof of the wiring | `KV-TRIM` | Its gate goes red |\n"
        "| Timing on ARM | `KV-TRIM` | It is timed |\n",
    }
    assert shop.write(files).json("owed")["findings"] == []
    assert found(shop.json("check")) == [("owed-paid", SPEC, 4)]
    assert shop.run("mutate", "--record").exit_code == 0
    assert found(shop.json("owed")) == [("owed-paid", SPEC, 4)]
    assert shop.write({"app/cli.py": WIRED}).json("owed")["findings"] == []


@pytest.mark.parametrize("owner", ["", "-", "TBD", "nobody"])
def test_a_row_with_no_owner(shop, owner):
    report = shop.write({SPEC: owed_table(("`app/cache.py::trim`", "test-only", owner))}).json("owed")
    assert (found(report), report["rows"][0]["owner"]) == ([("owed-no-owner", SPEC, 4)], None)


TRACKED = "## Owed\n- Time it (#41).\n- Port it (#42), as found in #41.\n- ~~Fix it~~ (#41) CLOSED.\n"
ISSUE = (
    "ID: ISSUE-GH-41\nTitle: Time it\nRow: KV-TRIM\nState: CLOSED\nGitHub: 41\n\n## Problem\nState: OPEN\n"
)


def test_a_closed_tracker_from_issue_files(repo):
    repo.write({SPEC: TRACKED, ".agents/issues/KV-TRIM/ISSUE-GH-41.md": ISSUE})
    assert found(repo.json("owed")) == [("owed-tracker-closed", SPEC, 2)]
    repo.write({".agents/issues/KV-TRIM/ISSUE-GH-41.md": ISSUE.replace("CLOSED", "OPEN")})
    assert repo.json("owed")["findings"] == []


@pytest.mark.parametrize(
    "export",
    [
        '[{"number": 41, "state": "CLOSED"}, {"number": 42, "state": "OPEN"}]',
        '{"iid": 41, "state": "closed"}\n{"iid": 42, "state": "opened"}\n',
        'number,state\n41.0,closed\n4.2E+01,open\n"1,234",open\n',
        "41\tCLOSED\tTime it, then port it, and more\n42\tOPEN\tPort it\n",
        "\ufeffTitle;State;Number\r\nTime it;Closed;#41\r\n\r\nPort it;Open;42\r\n",
    ],
)
def test_a_closed_tracker_from_an_exported_list(repo, export):
    repo.write({SPEC: TRACKED, "issues.txt": export.encode()})
    assert found(repo.json("owed", "--issues", "issues.txt")) == [("owed-tracker-closed", SPEC, 2)]


def test_an_exported_list_may_be_a_setting(repo):
    repo.write(
        {SPEC: TRACKED, "issues.csv": "number,state\n41,closed\n", SETTINGS: 'issues = ["issues.csv"]'}
    )
    assert rules(repo.json("owed")) == ["owed-tracker-closed"]


@pytest.mark.parametrize(
    ("export", "place"),
    [
        ('[\n{"number": 41,}\n]', "x.txt:2"),
        ("number,state\n41,open\n42,ajar\n", "x.txt:3"),
        ("", "x.txt:1"),
        ("number,state\n4.1,open", "x.txt:2"),
    ],
)
def test_a_malformed_list_is_named_with_its_line(repo, export, place):
    result = repo.write({SPEC: TRACKED, "x.txt": export}).run("owed", "--issues", "x.txt")
    assert result.exit_code == 2
    assert place in result.stderr


def test_a_malformed_issue_file_is_named_with_its_line(repo):
    path = ".agents/issues/KV-TRIM/ISSUE-GH-41.md"
    repo.write({SPEC: TRACKED, path: ISSUE.replace("CLOSED", "AJAR")})
    assert found(repo.json("owed")) == [("malformed-record", path, 4)]


@pytest.mark.parametrize(("specs", "expected"), [(0, ["issue-not-owed"]), (1, []), (2, ["issue-not-owed"])])
def test_an_issue_without_a_row_is_owed_by_exactly_one_spec(repo, specs, expected):
    repo.write(
        {".agents/issues/_owed/ISSUE-GH-41.md": ISSUE.replace("CLOSED", "OPEN"), SPEC: "## Owed\n- #7\n"}
    )
    repo.write({f".agents/specs/{number}.md": "## Owed\n- Time it, #41\n" for number in range(specs)})
    assert rules(repo.json("owed")) == expected


def test_without_roots_the_rows_are_listed_and_it_is_no_pass(shop):
    result = shop.write({SPEC: DEBT}).run("owed", "--no-discover")
    assert result.exit_code == 3
    assert f"{SPEC}:4" in result.stdout


@pytest.mark.parametrize("module", ["my-tool", "0001_initial"])
def test_a_row_takes_the_printed_name_of_a_module_that_cannot_be_imported(repo, module):
    repo.app("def main(): pass", {f"app/{module}.py": "def trim(n):\n    assert n\n"})
    (guard,) = repo.report()["guards"]
    assert rules(repo.json("owed")) == ["unreached-guard"]
    row = f"## Owed\n- The loader of `model-q4.gguf`, `{guard['symbol']}`, is unreached. Owner: `KV-TRIM`.\n"
    assert rules(repo.write({SPEC: row}).json("owed")) == []
