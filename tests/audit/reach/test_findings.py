"""The findings other than guards, each beside the change that pays it."""

import pytest

LAYERS = {
    "app/engine.py": "from app.model import forward\ndef step(x, window=None):\n    forward(x, window)\n",
    "app/model.py": "from app.layer import block\ndef forward(x, window=None):\n    block(x, window)\n",
    "app/layer.py": "from app.ops import attend\ndef block(x, window=None):\n    attend(x, window=window)\n",
    "app/ops.py": """
        def slide(x): pass
        def attend(x, window=None):
            if window is not None:
                slide(x)
    """,
    "tests/test_window.py": "from app.engine import step\ndef test_window():\n    step(1, window=4)\n",
}


def _where(findings):
    return [(finding["path"], finding["line"]) for finding in findings]


def test_an_argument_threaded_through_four_files_is_never_set(repo):
    repo.app("from app.engine import step\ndef main(): step(input())", LAYERS)
    assert _where(repo.findings("unpassed-parameter")) == [
        (f"app/{name}.py", 2) for name in ("engine", "layer", "model", "ops")
    ]
    assert _where(repo.findings("unselectable-branch")) == [("app/ops.py", 3)]
    assert repo.verdicts()["app.ops.slide"] == "test-only"


@pytest.mark.parametrize(("value", "verdict"), [("8", "production"), ("os.getenv('WINDOW')", "opt-in")])
def test_one_production_caller_sets_it_for_every_layer(repo, value, verdict):
    repo.app(f"import os\nfrom app.engine import step\ndef main(): step(input(), {value})", LAYERS)
    assert repo.report()["findings"] == []
    assert repo.verdicts()["app.ops.slide"] == verdict


def test_a_parameter_forwarded_in_kwargs_or_given_its_default_is_unpassed(repo):
    repo.app("""
        def inner(size=1, depth=2, width=3): pass
        def outer(**options): inner(width=3, **options)
        def main(): outer(size=5)
    """)
    assert [f["message"].split("`")[1] for f in repo.findings("unpassed-parameter")] == ["depth", "width"]


def test_a_named_constant_is_passed_and_an_assertion_for_the_type_checker_is_no_guard(repo):
    repo.app("""
        from typing import TYPE_CHECKING
        DEPTH = 10
        def show(text, depth=10):
            if TYPE_CHECKING:
                assert text is not None
        def main(): show(input(), depth=DEPTH)
    """)
    report = repo.report()
    assert (report["findings"], report["guards"]) == ([], [])


def test_a_tests_fake_makes_no_scope_guard_of_a_librarys_manager(repo):
    fake = "class Fake:\n    def __enter__(self): pass\n    def __exit__(self, *error): pass\n"
    test = f"from app.cli import save\n{fake}def test_it(): save(Fake())\n"
    cli = "import lib\ndef save(store):\n    with store: pass\ndef main(): save(lib.connect())"
    assert repo.app(cli, {"tests/test_save.py": test}).report()["guards"] == []


def test_an_optional_argument_of_the_api_is_a_setting(repo):
    repo.write(
        {"lib/__init__.py": "def _fast(): pass\ndef run(fast=False):\n    if fast:\n        _fast()\n"}
    )
    assert repo.symbols()["lib._fast"]["requires"] == ["run(fast)"]
    assert repo.report()["findings"] == []


@pytest.mark.parametrize(("argument", "lines"), [("", [8]), ("fused=bool(os.getenv('FUSED'))", [])])
def test_a_branch_behind_a_field_that_nothing_sets_is_unselectable(repo, argument, lines):
    repo.app(f"""
        import os
        from dataclasses import dataclass
        @dataclass
        class Config:
            fused: bool = False
        def main():
            config = Config({argument})
            if config.fused:
                print("fused")
    """)
    assert [finding["line"] for finding in repo.findings("unselectable-branch")] == lines


def test_an_example_that_uses_internals_is_private_surface(repo):
    repo.app(
        "def main(): pass\ndef _splice(): pass\ndef offered(): pass\ndef _tested(): pass",
        {
            "examples/demo.py": "from app import cli\ncli._splice()\ncli.offered()\n",
            "tests/test_cli.py": "from app import cli\ndef test_it(): cli._tested()\n",
        },
    )
    assert _where(repo.findings("private-surface")) == [("app/cli.py", 2)]


@pytest.mark.parametrize(("report", "lines"), [("pass", [5]), ("print(graph.replays)", [])])
@pytest.mark.parametrize("increment", ["+= 1", "= self.replays + 1"])
def test_a_counter_that_only_tests_read_is_a_test_only_instrument(repo, increment, report, lines):
    repo.app(
        f"""
        class Graph:
            def __init__(self):
                self.replays = 0
            def replay(self):
                self.replays {increment}
        def main():
            graph = Graph()
            graph.replay()
            {report}
        """,
        {"tests/test_it.py": "from app.cli import Graph\ndef test_it():\n    assert not Graph().replays\n"},
    )
    assert [finding["line"] for finding in repo.findings("test-only-instrument")] == lines


def test_a_rule_sets_exit_1_only_when_fail_on_lists_it(repo):
    repo.app("def run(size=1): pass\ndef main(): run()")
    assert repo.run("reachability").exit_code == 0
    repo.write({".agents/audit.toml": 'fail-on = ["unpassed-parameter"]'})
    assert repo.run("reachability").exit_code == 1


def test_the_other_arm_of_a_switch_that_production_does_change_is_no_finding(repo):
    repo.app("def run(fast=False):\n    if not fast:\n        print()\ndef main(): run(fast=True)")
    assert repo.report()["findings"] == []
