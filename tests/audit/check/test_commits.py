"""Commit messages over a range, and files that may only grow."""

import json

import pytest

from tests.audit.records.support import SETTINGS, check, found, messages, part, rules

STRICT = """
    commit-rules = ["no-final-period", "body", "attribution"]
    commit-markers = ["FOLLOWING_AGENTS_PROTOCOL"]
    trailers = ["Following-Agents-Protocol: true"]
    subject-patterns = ["^[A-Z]"]
"""
ASSISTANT = "Assisted-by: AGENT:heron-2 [Quill CLI]"
GOOD = f"""Trim idle pages

They were never freed.

FOLLOWING_AGENTS_PROTOCOL

Following-Agents-Protocol: true
AI-Assisted: true
{ASSISTANT}"""
SQUASHED = GOOD.replace("pages", "pages (#41)") + "\n\n---------\n\nCo-authored-by: Ada <ada@example.invalid>"
MESSAGES = {
    GOOD: "",
    SQUASHED: "",
    GOOD.replace(f"true\n{ASSISTANT}", "false"): "",
    f"{GOOD}\nCo-authored-by: Copilot <1+Copilot@users.noreply.github.com>": "",
    f"{GOOD}\nSigned-off-by: Claude Martin <claude@example.invalid>": "",
    f"{GOOD}\nSigned-off-by: Aiderman Ross <ross@example.invalid>": "",
    GOOD.replace("pages", "pages."): "ends with a period",
    SQUASHED.replace("pages", "pages."): "ends with a period",
    GOOD.replace("Trim", "trim"): "does not match ^[A-Z]",
    GOOD.replace("They were never freed.\n\n", ""): "no body besides trailers",
    GOOD.replace("\n\nFOLLOWING_AGENTS_PROTOCOL", ""): "lacks the paragraph FOLLOWING_AGENTS_PROTOCOL",
    GOOD.replace("Following-Agents-Protocol: true\n", ""): "lacks the trailer Following-Agents-Protocol",
    GOOD.replace("Protocol: true", "Protocol: false"): "which does not match true",
    GOOD.replace(f"\n{ASSISTANT}", ""): "lacks the trailer Assisted-by",
    SQUASHED.replace(f"\n{ASSISTANT}", ""): "lacks the trailer Assisted-by",
    GOOD.replace("Assisted: true", "Assisted: false"): "and has the trailer Assisted-by",
    GOOD.replace("AI-Assisted: true\n", ""): "needs the trailer AI-Assisted",
    f"{GOOD}\nSigned-off-by: heron-2 <bot@example.invalid>": "an AI may not give",
    f"{SQUASHED}\nCo-Authored-By: Claude <noreply@anthropic.com>": "an AI may not give",
}


def only_alert(checkout, base):
    result = checkout.run("check", "--only", "commits", "--since", base, "--format", "sarif")
    (alert,) = json.loads(result.stdout)["runs"][0]["results"]
    return alert


def test_each_commit_of_the_range_is_judged(checkout):
    base = checkout.commit("Not in the range.", {SETTINGS: STRICT})
    causes = {checkout.commit(message)[:12]: cause for message, cause in MESSAGES.items()}
    report = check(checkout, "commits", "--since", base)
    said = [(each["message"].split()[1], each["message"]) for each in report["findings"]]
    assert sorted(commit for commit, _ in said) == sorted(commit for commit in causes if causes[commit])
    assert [message for commit, message in said if causes[commit] not in message] == []
    assert part(report, "commits")["checked"] == len(MESSAGES)


def test_merge_commits_are_left_out_and_what_they_bring_is_not(checkout):
    base = checkout.commit("Start", {SETTINGS: STRICT})
    checkout.git("switch", "--quiet", "--create", "topic")
    bad = checkout.commit(GOOD.replace("pages", "pages."))
    checkout.git("switch", "--quiet", "main")
    checkout.git("merge", "--quiet", "--no-ff", "--no-commit", "topic")
    assert checkout.run("check", "--only", "commits", "--message", ".git/MERGE_MSG").exit_code == 0
    checkout.commit("Merge topic.")
    report = check(checkout, "commits", "--since", base)
    assert rules(report) == ["commit-style"]
    assert bad[:12] in messages(report)


def test_with_no_settings_only_contradictions_are_findings_and_it_says_so(checkout):
    base = checkout.commit("Start")
    checkout.commit("whatever.")
    checkout.commit("Trim\n\nAI-Assisted: true")
    report = check(checkout, "commits", "--since", base)
    assert rules(report) == ["commit-trailer"]
    alert = only_alert(checkout, base)
    assert alert["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "."
    assert "no rule is set" in part(report, "commits")["notes"][0]


def test_a_pull_request_is_checked_before_it_is_squashed(checkout):
    draft = f"{GOOD}\n<!-- Say why.\n\nAI-Assisted: maybe -->\n# A comment from git.\n".replace("\n", "\r\n")
    checkout.write({SETTINGS: STRICT, "good.txt": draft.encode(), "bad.txt": GOOD.replace("pages", "pages.")})
    assert check(checkout, "commits", "--message", "good.txt")["findings"] == []
    assert found(check(checkout, "commits", "--message", "bad.txt")) == [("commit-style", "bad.txt", 1)]


def test_a_commit_finding_has_a_place_in_sarif(checkout):
    """Code scanning refuses a whole upload in which one result has no location."""
    base = checkout.commit("Start", {SETTINGS: 'library = true\ncommit-rules = ["no-final-period"]'})
    checkout.commit("Trim.")
    place = only_alert(checkout, base)["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == (SETTINGS, 2)


LOG = "| #1 | Trim |\n| #2 | Port |\n"


@pytest.mark.parametrize(
    ("now", "line"),
    [
        (LOG + "| #3 | Time |\n", None),
        ("| #0 | Plan |\n\n" + LOG.replace("\n", "\r\n"), None),
        ("| #1 | Trim |\n", 2),
        (LOG.replace("Trim", "Trimmed"), 1),
        (None, 1),
    ],
)
def test_append_only(shop, now, line):
    shop.commit("Start", {SETTINGS: 'append-only = ["log.md"]', "log.md": LOG})
    (shop.root / "log.md").unlink()
    report = shop.write({"log.md": now.encode()} if now else {}).json("check", "--since", "main")
    assert found(report) == ([("append-only", "log.md", line)] if line else [])
    assert part(report, "append-only")["checked"] == 1
