"""Any command's findings for a CI service: SARIF 2.1.0, or the workflow commands of GitHub Actions."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from livepath_audit.analysis.model import Finding, GuardEntry, Hop, Skipped
from livepath_audit.project.git import path_in_checkout
from livepath_audit.report.text import printable

FINDING_FORMATS = ("sarif", "github")
_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_DESCRIPTIONS = {
    "unreached-guard": "A guard that only tests reach, or nothing does",
    "unreached-code": "Code that only tests reach, or nothing does",
    "unused-setting": "A setting that is accepted and never read",
    "untested-change": "New or changed code that no test depends on",
    "unproven-guard": "A guard that production only possibly reaches",
    "unpassed-parameter": "A parameter that production always leaves at its default",
    "unselectable-branch": "A branch behind a setting that production cannot turn on",
    "private-surface": "Internal code that only an example reaches",
    "test-only-instrument": "A counter that production writes and only tests read",
}
_IN_MESSAGE = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_PROPERTY = {**_IN_MESSAGE, ":": "%3A", ",": "%2C"}


def render_findings(
    form: str,
    findings: Sequence[Finding],
    skipped: Sequence[Skipped],
    root: Path,
    guards: Sequence[GuardEntry] = (),
) -> str:
    """In SARIF, a finding on one of the guards shows that guard's call chain."""
    prefix = path_in_checkout(root)
    if form == "github":
        return render_github(findings, skipped, prefix)
    return render_sarif(findings, skipped, prefix, {(each.path, each.line): each.chain for each in guards})


def render_sarif(
    findings: Sequence[Finding],
    skipped: Sequence[Skipped],
    prefix: str,
    chains: Mapping[tuple[str, int], list[Hop]],
) -> str:
    """Renders findings. `chains` holds the call chain to a finding, by its path and line."""
    rules = sorted({finding.rule for finding in findings})
    repeats: Counter[str] = Counter()
    results = []
    for finding in findings:
        # Without line numbers, so that an alert survives edits above it.
        identity = json.dumps(
            [finding.rule, finding.path, finding.symbol, re.sub(r"\d+", "", finding.message)]
        )
        repeats[identity] += 1
        result = {
            "ruleId": finding.rule,
            "ruleIndex": rules.index(finding.rule),
            "level": "error" if finding.fails else "warning",
            "message": _message(finding.message),
            # Code scanning refuses a whole upload in which one result has no location.
            "locations": [_location(prefix, finding.path or ".", finding.line)],
            "partialFingerprints": {
                "audit/v1": f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}:{repeats[identity]}"
            },
        }
        if chain := chains.get((finding.path, finding.line)):
            result["codeFlows"] = [{"threadFlows": [{"locations": [_step(prefix, hop) for hop in chain]}]}]
        results.append(result)
    notifications = [
        {
            "level": "warning",
            "message": _message(f"skipped: {each.cause}"),
            "locations": [_location(prefix, each.path, 0)],
        }
        for each in skipped
    ]
    run = {
        "tool": {"driver": {"name": "audit", "rules": [_rule(rule) for rule in rules]}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notifications}],
        "results": results,
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=1) + "\n"


def _rule(rule: str) -> dict[str, Any]:
    return {
        "id": rule,
        "shortDescription": {"text": _DESCRIPTIONS.get(rule, rule.replace("-", " ").capitalize())},
    }


def _message(text: str) -> dict[str, str]:
    """Escapes text, because SARIF reads `[text](target)` as a link and `{0}` as a placeholder."""
    if "](" in text:
        text = re.sub(r"[\\\[\]]", r"\\\g<0>", text)
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", text)}


def _location(prefix: str, path: str, line: int) -> dict[str, Any]:
    place: dict[str, Any] = {
        "artifactLocation": {"uri": quote(os.fsencode(prefix + path)), "uriBaseId": "%SRCROOT%"}
    }
    if line > 0:
        place["region"] = {"startLine": line}
    return {"physicalLocation": place}


def _step(prefix: str, hop: Hop) -> dict[str, Any]:
    text = hop.symbol + (f" (possible: {hop.doubt})" if hop.doubt else "")
    return {"location": {**_location(prefix, hop.path, hop.line), "message": _message(text)}}


def render_github(findings: Sequence[Finding], skipped: Sequence[Skipped], prefix: str) -> str:
    """Failing findings come first, because a step shows only its first few annotations."""
    lines = [
        _command("error" if each.fails else "warning", each.rule, prefix, each.path, each.line, each.message)
        for each in sorted(findings, key=lambda each: not each.fails)
    ]
    lines += (_command("notice", "skipped", prefix, each.path, 0, each.cause) for each in skipped)
    return "".join(lines)


def _command(level: str, title: str, prefix: str, path: str, line: int, message: str) -> str:
    properties = {
        "file": path and prefix + path,
        "line": str(line) if path and line > 0 else "",
        "title": title,
    }
    listed = ",".join(f"{key}={_escaped(value, _IN_PROPERTY)}" for key, value in properties.items() if value)
    return f"::{level} {listed}::{_escaped(message, _IN_MESSAGE)}\n"


def _escaped(text: str, escapes: dict[str, str]) -> str:
    return printable(text.translate(str.maketrans(escapes)))
