import pytest

from tests.audit.check.conftest import Checkout
from tests.audit.records.support import CODE, SPEC, check, found, part

FILE = "vllm/config.py"
MATRIX = """
    | ID | Upstream code | Our code | Our tests | Spec | State |
    |---|---|---|---|---|---|
    | `KV-TRIM` | {} | `app/cache.py::evict` | `tests/test_cache.py::test_trim` | - | `PARTIAL` |
"""
BROAD = '    if draft:\n        raise ValueError("drafts are not supported")\n'
NARROW = '    if draft and size > 8:\n        raise ValueError("large drafts are not supported")\n'


def source(refusal="", other="1"):
    return {
        FILE: f"def verify(draft, size):\n{refusal}    return size\n\n\ndef other():\n    return {other}\n"
    }


@pytest.fixture
def upstream(checkout):
    """Its first commit is our pin, and our one row cites its `verify`."""
    project = Checkout(checkout.root.with_name("upstream"))
    pin = project.commit("Start", source())
    records = {
        ".agents/matrix.md": MATRIX.format(f"`{FILE}::verify`"),
        ".agents/pin.md": f"```parity-pin\nvllm_commit = {pin}\n```\n",
    }
    checkout.write({**CODE, **records})
    return project


def sync(checkout, *options):
    return checkout.json("sync", "--upstream", "../upstream", "--target", "main", *options)


def fates(report):
    return [(each["subject"], each["status"]) for each in report["commits"]]


def test_a_refusal_added_removed_and_added_narrower(checkout, upstream):
    add = upstream.commit("Refuse drafts", source(BROAD))
    upstream.commit("Change something else", source(BROAD, "2"))
    remove = upstream.commit("Allow drafts", source("", "2"))
    narrow = upstream.commit("Refuse large drafts", source(NARROW, "2"))
    report = sync(checkout)
    assert fates(report) == [
        ("Refuse drafts", "undone"),
        ("Allow drafts", "revert"),
        ("Refuse large drafts", "stands"),
    ]
    first, second, _ = report["commits"]
    assert (first["undone_by"], first["narrowed_by"], second["undoes"]) == ([remove], [narrow], [add])
    assert (first["rows"], first["tests"]) == (["KV-TRIM"], ["tests/test_cache.py"])
    (symbol,) = report["symbols"]
    assert (symbol["symbol"], symbol["net"], symbol["code"]) == ("verify", "changed", ["app/cache.py"])
    added = [line[1:] for line in symbol["diff"].splitlines() if line[0] in "+-"]
    assert added == NARROW.splitlines()
    result = checkout.run("sync", "--upstream", "../upstream", "--target", "main")
    assert result.exit_code == 1
    assert f"undone by {remove[:12]}; narrowed by {narrow[:12]}" in result.stdout


def test_the_net_change_is_judged_at_the_target(checkout, upstream):
    upstream.commit("Refuse", source(BROAD))
    remove = upstream.commit("Allow", source())
    upstream.commit("Refuse large", source(NARROW))
    result = checkout.run("sync", "--upstream", "../upstream", "--target", remove)
    assert result.exit_code == 0
    assert "1 cited symbol, 0 with a net change to port" in result.stdout


def test_a_refusal_narrowed_in_place(checkout, upstream):
    upstream.commit("Refuse", source(BROAD))
    narrow = upstream.commit("Narrow", source(BROAD.replace("draft:", "draft and size > 8:")))
    report = sync(checkout)
    assert fates(report) == [("Refuse", "narrowed"), ("Narrow", "stands")]
    assert report["commits"][0]["narrowed_by"] == [narrow]


def test_comments_layout_and_a_renamed_file_are_nothing_to_port(checkout, upstream):
    upstream.commit("Explain", source('    """Checks."""\n    # Any size will do.\n'))
    upstream.git("mv", FILE, "vllm/settings.py")
    upstream.commit("Rename")
    report = sync(checkout)
    assert (fates(report), report["symbols"][0]["net"]) == ([("Explain", "cosmetic")], "unchanged")


def test_a_symbol_that_moved_to_another_file_is_followed(checkout, upstream):
    moved = {
        "vllm/checks.py": "def verify(draft, size):\n    return size\n",
        FILE: "def other():\n    return 1\n",
    }
    upstream.commit("Move", moved)
    upstream.commit("Refuse", {"vllm/checks.py": f"def verify(draft, size):\n{BROAD}    return size\n"})
    report = sync(checkout)
    assert fates(report) == [("Refuse", "stands")]
    assert (report["symbols"][0]["net"], report["symbols"][0]["moved_to"]) == ("changed", "vllm/checks.py")


def test_a_removed_symbol(checkout, upstream):
    upstream.commit("Remove", {FILE: "def other():\n    return 1\n"})
    assert sync(checkout)["symbols"][0]["net"] == "removed"


def test_work_merged_from_a_branch_is_listed_once(checkout, upstream):
    upstream.git("switch", "--quiet", "--create", "topic")
    upstream.commit("Refuse", source(BROAD))
    upstream.git("switch", "--quiet", "main")
    upstream.commit("Other", source("", "2"))
    upstream.git("merge", "--quiet", "--no-edit", "topic")
    assert fates(sync(checkout)) == [("Refuse", "stands")]


@pytest.mark.parametrize(
    "files",
    [
        {".agents/matrix.md": MATRIX.format(f"`{FILE}:2`")},
        {".agents/matrix.md": "", SPEC: f"`app/cache.py::evict` follows `{FILE}::verify`."},
        {".agents/matrix.md": "", "app/port.py": f"# Ported from: {FILE}::verify\n"},
    ],
)
def test_other_ways_to_cite_upstream(checkout, upstream, files):
    upstream.commit("Other", source("", "2"))
    upstream.commit("Refuse", source(BROAD, "2"))
    assert fates(sync(checkout.write(files))) == [("Refuse", "stands")]


def test_a_rows_tests_include_those_of_its_gate(checkout, upstream):
    upstream.commit("Refuse", source(BROAD))
    gate = 'command = "pytest tests/test_gate.py::test_it"\n[[mutations]]\nguard = "app/cache.py::evict"\n'
    checkout.write({".agents/gates/KV-TRIM.toml": gate, "tests/test_gate.py": ""})
    assert sync(checkout)["commits"][0]["tests"] == ["tests/test_cache.py", "tests/test_gate.py"]


def test_the_pin_may_stand_beside_the_anchor_or_be_an_option(checkout, upstream):
    pin = upstream.git("rev-parse", "--short", "HEAD")
    upstream.commit("Refuse", source(BROAD))
    result = checkout.write({".agents/pin.md": ""}).run(
        "sync", "--upstream", "../upstream", "--target", "main"
    )
    assert (result.exit_code, "--pin" in result.stderr) == (2, True)
    assert fates(sync(checkout, "--pin", pin)) == [("Refuse", "stands")]
    assert fates(sync(checkout.write({SPEC: f"`{FILE}:1` @ `{pin}`"}))) == [("Refuse", "stands")]


def test_a_cpp_upstream(checkout, upstream):
    code = "int Pool::Evict(int n) {\n%s  return n;\n}\nint Pool::Size() { return %d; }\n"
    pin = upstream.commit("Add", {"core/heap.cc": code % ("", 1)})
    upstream.commit("Resize", {"core/heap.cc": code % ("", 2)})
    upstream.commit("Refuse", {"core/heap.cc": code % ("  if (n < 0) throw 1;\n", 2)})
    upstream.commit("Wrap", {"core/heap.cc": code % ("  if (n<0)\n    throw 1;  // No.\n", 2)})
    checkout.write({".agents/matrix.md": MATRIX.format("`core/heap.cc::Pool::Evict`")})
    assert fates(sync(checkout, "--pin", pin)) == [("Refuse", "stands"), ("Wrap", "cosmetic")]


def test_what_cannot_be_compared_is_no_pass(checkout, upstream):
    def outcome(folder, *options):
        result = checkout.run("sync", "--upstream", folder, *options)
        return result.exit_code, result.stderr

    upstream.commit("Refuse", source(BROAD))
    status, said = outcome(str(upstream.shallow_clone().root), "--target", "main")
    assert (status, "--unshallow" in said) == (3, True)
    status, said = outcome("../upstream", "--target", "nowhere")
    assert (status, "--target" in said) == (2, True)
    status, said = outcome("../upstream", "--target", "main~", "--pin", "main")
    assert (status, "older than the pin" in said) == (2, True)
    checkout.write({".agents/matrix.md": MATRIX.format("-")})
    status, said = outcome("../upstream", "--target", "main")
    assert (status, "no record cites" in said) == (3, True)


def test_check_resolves_upstream_anchors_at_the_pin(checkout, upstream):
    upstream.commit("Replace", {FILE: "def later(): pass\n"})
    checkout.write({SPEC: f"- `{FILE}::verify`\n- `{FILE}::later`\n"})
    report = check(checkout, "anchors", "--upstream", "../upstream")
    assert (found(report), part(report, "anchors")["checked"]) == ([("stale-anchor", SPEC, 2)], 5)
