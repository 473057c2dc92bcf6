"""What the analysis does when it gives up, and when much of a tree is dead."""

import json

from livepath_audit.analysis.javascript.flow import heap
from tests.audit.check.conftest import checkout  # noqa: F401
from tests.audit.javascript.test_commands import append, replace
from tests.audit.javascript.test_programs import MANIFEST


def tangle(size):
    """Every object passes through one function, which passes it to every call."""
    classes = "".join(
        f"class C{n} {{ run() {{}} spare() {{}} }}\nkeep(new C{n}())[process.argv[2] && 'run']();\n"
        for n in range(size)
    )
    return MANIFEST | {
        "src/main.ts": f"let last;\nfunction keep(each) {{ last = each; return last; }}\n{classes}"
    }


def test_the_work_is_bounded_and_what_was_given_up_is_neither_dead_nor_a_pass(checkout, monkeypatch):  # noqa: F811
    added, add = [], heap.Heap.add
    monkeypatch.setattr(heap.Heap, "add", lambda *given: (added.append(None), add(*given))[1])
    checkout.commit("Start", tangle(60))
    assert checkout.run("reachability", "--no-cache").exit_code == 0
    unbounded = len(added)
    monkeypatch.setattr(heap, "FREE_STEPS", 0)
    done = checkout.run("reachability", "--format", "json")
    report = json.loads(done.stdout)
    assert len(added) - unbounded < 0.8 * unbounded
    assert {each["verdict"] for each in report["symbols"] if each["name"].endswith(".run")} == {"production"}
    assert "limit of work" in report["missing_roots"][0]["message"]
    assert done.exit_code == 3

    append(checkout, "src/main.ts", "// A comment.\n")
    assert checkout.run("reachability", "--since", "HEAD").exit_code == 0
    replace(checkout, "src/main.ts", "class C59 {", "class C59 { unwired() {}")
    done = checkout.run("reachability", "--since", "HEAD")
    assert (done.exit_code, "C59.unwired" in done.output) == (3, True)


def test_a_method_that_only_asks_to_be_overridden_is_no_finding(repo):
    code = """
        class Base {
          send() { throw new Error("override this"); }
        }
        class Mail extends Base {
          send() {}
        }
        new Mail().send();
        """
    assert repo.write(MANIFEST | {"src/main.ts": code}).report()["findings"] == []


def test_an_unused_kit_of_components_is_dead_code_and_no_missing_root(repo):
    kit = {f"src/ui/part{n}.tsx": "export const Part = () => <i />;\n" for n in range(13)}
    report = repo.write(MANIFEST | kit | {"src/main.ts": "function run() {}\nrun();\n"}).report()
    assert (report["missing_roots"], len(report["findings"])) == ([], 13)
