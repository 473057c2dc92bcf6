"""Reading Owed sections, in the shapes that people write."""

import pytest

from tests.audit.records.support import SPEC, found

LINK = "https://github.com/acme/shop/issues"


@pytest.fixture
def rows(repo):
    def read(body, heading="## Owed"):
        repo.write({SPEC: f"# Trimming\n\n{heading}\n\n{body}\n\n## Risks\n\n- Not a debt. #99\n"})
        return repo.json("owed")["rows"]

    return read


def column(rows, key):
    return [row[key] for row in rows]


def test_the_form_that_this_project_writes(repo, rows):
    repo.write({"app/draft.py": "class Head:\n    def replay(self):\n        pass\n"})
    (row,) = rows(
        "| What | Verdict | Owner | Closes when |\n|---|---|---|---|\n"
        "| `app/draft.py::Head.replay` | test-only | `SPEC-DRAFT` | It is DELIVERED, or RETIRED |"
    )
    expected = {"path": SPEC, "line": 7, "state": "open", "owner": "SPEC-DRAFT", "issues": []}
    assert row.items() >= {**expected, "anchors": ["app/draft.py::Head.replay"]}.items()
    assert "Head.replay" in row["text"]


@pytest.mark.parametrize(
    "heading",
    [
        "## Owed",
        "## 8. Owed",
        "### 19.7 Owed, and to whom",
        "## Follow-ups owed",
        "## OWED:",
        "## **Owed** ##",
        "Owed\n----",
        "## What is still owed",
        "## Follow-ups owed after W3",
        "## Risks and owed work",
    ],
)
def test_headings(rows, heading):
    assert column(rows("- Time a cold load. #41", heading), "issues") == [[41]]


@pytest.mark.parametrize(
    "heading", ["## Windowed loads", "## Allowed", "## Not owed", "## Nothing owed", "## How owed rows work"]
)
def test_other_headings_hold_no_rows(repo, heading):
    repo.app("def main(): pass", {SPEC: f"# Owed rows and their checks\n\n- Prose.\n\n{heading}\n\n- A.\n"})
    assert repo.json("owed")["rows"] == []


def test_examples_in_fences_and_comments_are_not_rows(rows):
    body = "- Real. #1\n\n```markdown\n## Owed\n- Example. #2\n```\n\n"
    body += "<!--\n- Hidden. #3\n-->\n\n### Notes\n\nProse. #4"
    assert column(rows(body), "issues") == [[1]]


def test_two_column_table(rows):
    read = rows(
        "| Owed | Why it is open |\n|---|---|\n"
        f"| **`trim` has only test callers.** Owning row `KV-EVICT`; tracked as [#41]({LINK}/41). | - |\n"
        "| ~~**Time a cold load.**~~ **CLOSED by `LOAD-MMAP` W2**, 2026-03-04 (`ab12cd3`) | The default. |\n"
        "| Read `a \\| b` as one cell. Owner: W4. | - |"
    )
    assert [(row["line"], row["state"], row["issues"]) for row in read] == [
        (7, "open", [41]),
        (8, "closed", []),
        (9, "open", []),
    ]
    assert column(read, "owner")[::2] == ["KV-EVICT", "W4"]


def test_bullets(rows):
    read = rows(
        f"- **O4.** [#52]({LINK}/52) \u2014 ARM is untested. Owner: row\n  **`KERNEL-DOT`**.\n"
        "- **O5. CLOSED.** The limit was already documented.\n"
        "- ~~Second GPU run~~ \u2014 **DISCHARGED**, see #57.\n"
        f"* **Rollback lacks a test** ([#60]({LINK}/60), row `SPEC-NGRAM`).\n"
        "- Split the loader. Unowned."
    )
    assert [(row["line"], row["state"], row["owner"], row["issues"]) for row in read] == [
        (5, "open", "KERNEL-DOT", [52]),
        (7, "closed", None, []),
        (8, "closed", None, [57]),
        (9, "open", "SPEC-NGRAM", [60]),
        (10, "open", None, []),
    ]


def test_a_bullet_keeps_its_paragraphs_and_nested_numbering(rows):
    read = rows("- Capture breaks. #7\n\n  Two causes:\n\n  1. A copy, #8.\n  2. A sync.\n\n- Next. #9")
    assert [(row["line"], row["issues"]) for row in read] == [(5, [7, 8]), (12, [9])]


def test_one_paragraph_with_three_issues(rows):
    assert column(rows("The kernel owes timing (#1),\nfusion (#2) and a port (#3)."), "issues") == [[1, 2, 3]]


def test_a_preamble_is_no_row_and_gives_its_owner(rows):
    read = rows(
        "These are owned by row\n`MODEL-MUSIC`.\n\n* **Seeds.** Untested.\n* Mix. Owner: W2.\n* Cut. Unowned."
    )
    assert column(read, "owner") == ["MODEL-MUSIC", "W2", None]


@pytest.mark.parametrize(
    "body", ["None.", "Nothing is owed.", "- None", "| What | Owner |\n|---|---|\n| - | - |"]
)
def test_an_empty_section(repo, rows, body):
    repo.app("def main(): pass")
    assert rows(body) == []


ISSUES = {
    f"[the timing issue]({LINK}/41)": [41],
    f"<{LINK}/41>": [41],
    f"{LINK}/41#issuecomment-7": [41],
    "[#41](\u2026/issues/41)": [41],
    "issues/41, then #42 and #41": [41, 42],
    "`ISSUE-GH-41`": [41],
    "#41, as in vllm#7 and acme/other#8": [41],
    "#41, and [vllm#7](https://github.com/vllm-project/vllm/issues/7)": [41],
    "#41, after PR #43 and [#44](https://github.com/acme/shop/pull/44)": [41],
    "[a section](#2-design), or the entity &#41;": [],
    "nothing at all": [],
}


def test_issues(rows):
    read = rows("\n".join(f"- Time it: {cited}" for cited in ISSUES))
    assert dict(zip(ISSUES, column(read, "issues"), strict=True)) == ISSUES


def test_local_issues_are_listed_apart(rows):
    local = "ISSUE-LOCAL-01HZX3K9QW5B7N2M4P6R8T0VCD"
    (row,) = rows(f"- `{local}` Time it.")
    assert (row["issues"], row["local_issues"], row["owner"]) == ([], [local], local)


OWNERS = {
    "Owning\n  row `KV-EVICT`.": "KV-EVICT",
    "It is owed by `SPEC-Qwen3-MTP` W4.": "SPEC-Qwen3-MTP",
    "Owned by stage W4.": "W4",
    "Owning row for all of it: `KV-EVICT`.": "KV-EVICT",
    "W4 owns it.": "W4",
    "`KERNEL-DOT` owns it.": "KERNEL-DOT",
    "Owner: #12.": "#12",
    "Tracked as #12.": "#12",
    "Owner: @ada.": "@ada",
    "Open, owned here.": "KV-TRIM",
    "Deferred to W4.": "W4",
    "(W4)": "W4",
    "(`KERNEL-DOT` W4)": "KERNEL-DOT",
    "Only on x86 (AVX-512).": None,
    "`Pool` owns the pages.": None,
    "See #12 for background.": None,
    "No row owns this, #12.": None,
    "Owner: TBD.": None,
}


def test_owners(rows):
    read = rows("\n".join(f"- Time it. {phrase}" for phrase in OWNERS))
    assert dict(zip(OWNERS, column(read, "owner"), strict=True)) == OWNERS


STATES = {
    "**DELIVERED** in W3. Time it.": "closed",
    "Time it. The tool is gone. **RETIRED**.": "closed",
    "Time it \u2014 CLOSED 2026-03-04": "closed",
    "~~Time it on\n  a cold disk.~~ **CLOSED**": "closed",
    "~~Time it on\n  a cold disk.~~": "closed",
    "~~Time it.~~ Done in #4.": "closed",
    "~~Time it.~~ `CLOSED` by W2.": "closed",
    "**O2. CLOSED.** It was not a fault, only noise.": "closed",
    "**O3. RETIRED** \u2014 no longer needed, but kept for history.": "closed",
    "~~Wire it.~~ **CLOSED**: the only caller landed in W2.": "closed",
    "~~Wire it.~~ DELIVERED for good by W2, the only stage that could.": "closed",
    "Time it. CLOSED by W2, but only on x86.": "ambiguous",
    "Half of this is closed by W3.": "ambiguous",
    "Time it; nothing here discharges that.": "ambiguous",
    "[x] Time it.": "closed",
    "[ ] Time it.": "open",
    "The pool holds ~~four~~ five pages, untested.": "open",
    "A closed socket is not retried.": "open",
    "`State::CLOSED` is never set.": "open",
    "Time it. W2 failed to discharge this.": "ambiguous",
    "Time it. This is NOT DISCHARGED by W2.": "ambiguous",
    "Time it. W2 closes half of this.": "ambiguous",
    "Time it. W2 CLOSED half of this.": "ambiguous",
    "Time it. **Half CLOSED** by W2.": "ambiguous",
    "Time it. PARTIALLY DELIVERED.": "ambiguous",
    "Time it. CLOSED for CUDA; ARM is still open.": "ambiguous",
    "Time it. It will be CLOSED when W2 lands.": "ambiguous",
    "~~Time it.~~ CLOSED, then reopened by #9.": "ambiguous",
    "~~Time it on x86.~~ Time it on ARM.": "ambiguous",
    "Time both.\n  1. x86: DELIVERED.\n  2. ARM.": "ambiguous",
}


def test_closure_and_false_closure(rows):
    read = rows("\n".join(f"- {entry}" for entry in STATES))
    assert dict(zip(STATES, column(read, "state"), strict=True)) == STATES


def test_an_ambiguous_row_is_reported_and_fails_nothing(repo, rows):
    rows("- Time it. Owner: W2, which failed to discharge this.")
    result = repo.run("owed")
    assert result.exit_code == 0
    assert f"{SPEC}:5: owed-ambiguous" in result.stdout


TABLE = "## Owed\n\n| What | Owner |\n|---|---|\n| Time the caf\u00e9 | `KV-A` |\n| ~~Port~~ CLOSED | W2 |\n"


@pytest.mark.parametrize(
    "saved",
    [
        TABLE.encode("utf-8-sig"),
        TABLE.replace("\n", "\r\n").encode(),
        TABLE.replace("\n", "\r").encode(),
        TABLE.encode("utf-16"),
        TABLE.encode("cp1252"),
        TABLE.replace("|\n| ~~", "|\n\n| ~~").encode(),
        TABLE.replace("What | Owner", "WHAT | **owner**").encode(),
        TABLE.replace("## ", "##\u00a0").encode(),
    ],
    ids=["bom", "crlf", "cr", "utf-16", "cp1252", "blank-row", "case", "no-break-space"],
)
def test_a_spec_as_people_save_it(repo, saved):
    read = repo.write({SPEC: saved}).json("owed")["rows"]
    assert [(row["state"], row["owner"]) for row in read] == [("open", "KV-A"), ("closed", "W2")]
    assert "caf\u00e9" in read[0]["text"]


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("| What | Owner |\n|---|---|\n| a | W1 |\n| b | W1 | c |", 6),
        ("| What | Owner |\n| a | W1 |", 3),
        ("What | Owner | More\n---|---\na | W1", 3),
        ("- a. Owner: W1.\n\n```\nnever closed", 5),
    ],
)
def test_a_malformed_spec_is_named_with_its_line(repo, body, line):
    repo.write({SPEC: f"## Owed\n\n{body}\n"})
    assert found(repo.json("owed")) == [("malformed-record", SPEC, line)]


def test_a_spec_that_cannot_be_read_is_skipped_and_the_rest_is_checked(repo):
    repo.write({SPEC: "## Owed\n- Time it. #1\n", ".agents/specs/deep/bad.md": b"## Owed\n\0\0\x01"})
    report = repo.json("owed")
    assert len(report["rows"]) == 1
    assert [each["path"] for each in report["skipped"]] == [".agents/specs/deep/bad.md"]


def test_a_huge_entry_is_read_to_its_end(rows):
    (row,) = rows("- " + "`a b c d` words " * 10_000 + "Tracked as #41. Owner: `KV-EVICT`.")
    assert (row["issues"], row["owner"], "`" in row["text"]) == ([41], "KV-EVICT", False)


def test_where_the_specs_are_is_a_setting(repo):
    repo.write({"design/a.md": "## Owed\n- Time it. #1\n", ".agents/audit.toml": 'specs = ["design/*.md"]'})
    assert column(repo.json("owed")["rows"], "path") == ["design/a.md"]
    result = repo.write({".agents/audit.toml": '\nlibrary = true\nspecs = ["desing/*.md"]'}).run("owed")
    assert result.exit_code == 2
    assert ".agents/audit.toml:2" in result.stderr
