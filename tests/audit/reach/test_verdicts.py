"""Verdicts, guards and chains, on the case that the audit exists for."""

import pytest

FOUR_GUARDS = {
    "app/scope.py": """
        class Capture:
            def __enter__(self):
                return self

            def __exit__(self, *error):
                return False
    """,
    "app/parity.py": """
        from app.scope import Capture

        def logits():
            with Capture():
                return 1

        def hidden():
            with Capture():
                return router()

        def router():
            with Capture():
                return 3
    """,
    "app/draft.py": """
        from app.scope import Capture

        class Head:
            def step(self):
                with Capture():
                    return 4
    """,
    "app/engine.py": """
        from dataclasses import dataclass
        from app.draft import Head

        @dataclass
        class Config:
            model: str
            draft_model: str | None = None

        class Engine:
            def __init__(self, config):
                self.head = Head() if config.draft_model else None

            def step(self):
                if self.head is not None:
                    self.head.step()
    """,
    "tests/test_parity.py": """
        from app import parity

        def test_logits():
            assert parity.logits() + parity.hidden()
    """,
}
CLI = """
    import argparse
    from app.engine import Config, Engine

    def main():
        parser = argparse.ArgumentParser()
        parser.add_argument("model")
        parser.add_argument("--draft-model")
        args = parser.parse_args()
        Engine(Config(args.model, draft_model=args.draft_model)).step()
"""


@pytest.fixture
def four(repo):
    return repo.app(CLI, FOUR_GUARDS)


def test_four_guards_are_one_opt_in_and_three_test_only(four):
    result = four.run("reachability")
    assert "4 guards: 0 production, 1 opt-in (--draft-model), 3 test-only\n" in result.stdout
    assert result.exit_code == 1


def test_json_has_the_contracts_shape(four):
    report = four.report()
    assert report["schema"] == 1
    assert report["roots"] == [{"name": "app.cli.main", "path": "app/cli.py", "line": 4, "kind": "script"}]
    assert report["symbols"][1] == {
        "name": "app.draft.Head.step",
        "path": "app/draft.py",
        "line": 4,
        "language": "python",
        "verdict": "opt-in",
        "certainty": "exact",
        "requires": ["--draft-model"],
        "public": True,
        "end_line": 6,
    }
    guard = report["guards"][0]
    assert (guard["kind"], guard["line"], guard["requires"]) == ("scope", 5, ["--draft-model"])
    assert [(hop["symbol"], hop["path"], hop["line"]) for hop in guard["chain"]] == [
        ("app.cli.main", "app/cli.py", 9),
        ("app.engine.Engine.step", "app/engine.py", 15),
        ("app.draft.Head.step", "app/draft.py", 5),
    ]
    assert [(each["rule"], each["line"]) for each in four.findings("unreached-guard")] == [
        ("unreached-guard", line) for line in (4, 8, 12)
    ]
    assert not any(symbol["path"].startswith("tests/") for symbol in report["symbols"])


def test_an_open_owed_row_excuses_its_guard(four):
    table = "## Owed\n| What | Verdict | Owner | Closes when |\n|---|---|---|---|\n"
    row = "| `app/parity.py::router` | test-only | `PARITY` | A production caller appears |\n"
    four.write({".agents/specs/PARITY.md": table + row})
    assert [finding["line"] for finding in four.findings("unreached-guard")] == [4, 8]


def test_all_lists_functions_without_guards(four):
    assert "Engine.step" not in four.run("reachability").stdout
    assert "app.engine.Engine.step" in four.run("reachability", "--all").stdout


def test_why_shows_the_chain(four):
    result = four.run("why", "Head.step")
    assert result.exit_code == 0
    assert [line.split() for line in result.stdout.partition("Without it")[0].splitlines()[1:]] == [
        ["app/cli.py:9", "app.cli.main"],
        ["app/engine.py:15", "app.engine.Engine.step"],
        ["app/draft.py:4", "app.draft.Head.step"],
    ]
    assert "opt-in (exact), and requires --draft-model" in result.stdout


@pytest.mark.parametrize(
    ("target", "verdict"),
    [
        ("app/draft.py:5", "opt-in"),
        ("app/engine.py:14", "production"),
        ("app/engine.py:15", "opt-in"),
        ("app/parity.py::router", "test-only"),
        ("app.cli:main", "production"),
    ],
)
def test_why_takes_lines_and_names(four, target, verdict):
    assert four.json("why", target)["verdict"] == verdict


@pytest.mark.parametrize(
    ("target", "message"),
    [("step", "ambiguous"), ("routr", "did you mean app.parity.router"), ("nope.py:3", "nope.py")],
)
def test_why_refuses_what_it_cannot_find(four, target, message):
    result = four.run("why", target)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_why_says_why_callers_of_dead_code_do_not_count(repo):
    repo.app("""
        class Base:
            def run(self): pass
        class Never(Base):
            def run(self): target()
        def target(): pass
        def drive(job: Base, fast=False):
            job.run()
            if fast:
                target()
        def main(job):
            Base()
            drive(job)
    """)
    reasons = {(c["symbol"], c["reason"]) for c in repo.json("why", "target")["callers"]}
    assert ("app.cli.Never.run", "it is itself unreached") in reasons
    assert ("app.cli.drive", "production cannot select the branch at line 8") in reasons


def test_refusals_count_where_their_condition_is_evaluated(repo):
    repo.app("""
        import os, sys

        def main():
            size = len(sys.argv)
            if size > 9:
                raise ValueError(size)
            assert size
            if os.environ.get("STRICT"):
                if size > 3:
                    sys.exit("too many")
            if size == 1:
                print("one")
            else:
                return ValueError(size)
            if size == 2:
                sys.exit(0)

        def abstract():
            raise NotImplementedError
    """)
    guards = [(g["kind"], g["line"], g["verdict"]) for g in repo.report()["guards"]]
    expected = [(5, "production"), (7, "production"), (9, "opt-in"), (11, "production")]
    assert guards == [("refusal", line, verdict) for line, verdict in expected]


def test_only_the_projects_own_context_managers_are_guards(repo):
    repo.app("""
        import contextlib

        @contextlib.contextmanager
        def locked():
            yield

        @locked()
        def unused(): pass

        def main():
            with open("x"), contextlib.suppress(OSError):
                with locked():
                    pass
            with contextlib.ExitStack() as stack:
                stack.enter_context(locked())
    """)
    guards = [(g["kind"], g["line"], g["verdict"]) for g in repo.report()["guards"]]
    assert guards == [("scope", 7, "unreached"), ("scope", 12, "production"), ("scope", 15, "production")]


def test_the_guards_setting_makes_calls_guards(repo):
    code = "def check_size(): pass\ndef dead():\n    check_size()\ndef main():\n    check_size()\n"
    repo.app(code, {".agents/audit.toml": 'guards = ["check_*"]'})
    guards = [(g["kind"], g["line"], g["verdict"]) for g in repo.report()["guards"]]
    assert guards == [("call", 3, "unreached"), ("call", 5, "production")]


def test_a_guard_reached_only_by_name_is_unproven(repo):
    repo.app("""
        import sys

        class Handler:
            def on_get(self, path):
                assert path

        def main():
            getattr(Handler(), "on_" + sys.argv[1])(sys.argv[2])
    """)
    result = repo.run("reachability")
    assert "1 guard: 0 production, 0 opt-in, 0 test-only, 1 unproven" in result.stdout
    assert result.exit_code == 0
    (guard,) = repo.report()["guards"]
    assert (guard["verdict"], guard["certainty"]) == ("production", "possible")
    assert guard["chain"][0]["doubt"] == "found by reflection"
    repo.write({".agents/audit.toml": 'fail-on = ["unproven-guard"]'})
    assert repo.run("reachability").exit_code == 1


def test_a_longer_exact_chain_beats_a_shorter_possible_one(repo):
    repo.app("""
        import plugin_host

        def target(): pass
        def middle(): target()
        def main():
            plugin_host.use(target)
            middle()
    """)
    answer = repo.json("why", "target")
    assert answer["certainty"] == "exact"
    assert [hop["symbol"] for hop in answer["chain"]] == ["app.cli.main", "app.cli.middle", "app.cli.target"]


def test_a_refusal_may_go_through_a_helper_or_return_a_status(repo):
    repo.app("""
        import sys
        def die(message): sys.exit(message)
        def warn(message): print(message)
        def main():
            if not sys.argv:
                die("no arguments")
            if sys.argv[1]:
                warn("odd")
            if sys.argv[2]:
                print("too many", file=sys.stderr)
                return 2
            if sys.argv[3]:
                return 3
    """)
    assert [(guard["kind"], guard["line"]) for guard in repo.report()["guards"]] == [
        ("refusal", 5),
        ("refusal", 9),
    ]


def test_why_finds_the_abstract_method_at_which_a_chain_starts(repo):
    source = """
        pub trait Buf { fn advance(&self); }
        struct Cursor;
        impl Buf for Cursor { fn advance(&self) { step(); } }
        fn step() {}
        pub fn open() -> impl Buf { Cursor }
    """
    repo.write({"Cargo.toml": '[package]\nname = "bytes"\nversion = "1.0.0"\n', "src/lib.rs": source})
    assert repo.json("why", "bytes::Buf::advance")["verdict"] == "production"


def test_values_that_contradict_an_annotation_stay_live_and_leave_room_for_those_that_fit(repo):
    names = [*(f"Misfit{number}" for number in range(50)), "Job", "Nightly"]
    classes = "".join(f"class {name}:\n    def run(self): pass\n" for name in names)
    calls = "".join(f"    start({name}())\n" for name in names)
    source = f"{classes}def start(job: Job): job.run()\ndef main():\n{calls}"
    report = repo.app(source.replace("class Nightly", "class Nightly(Job)")).report()
    runs = {each["name"].split(".")[-2]: each for each in report["symbols"] if each["name"].endswith(".run")}
    assert {name: each["verdict"] for name, each in runs.items()} == dict.fromkeys(names, "production")
    exact = {name for name, each in runs.items() if each["certainty"] == "exact"}
    assert exact == {"Misfit0", "Misfit1", "Job", "Nightly"}
