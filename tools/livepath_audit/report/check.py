"""`audit check` and `audit owed` for a terminal, and the rows of `audit owed` as JSON."""

from collections import Counter
from collections.abc import Iterator
from textwrap import shorten
from typing import Any

import click

from livepath_audit.analysis.model import Finding
from livepath_audit.check.run import PartResult, Results
from livepath_audit.records.owed import OwedRow
from livepath_audit.report.text import count, printable

_COLOURS = {
    "passed": "green",
    "failed": "red",
    "could-not-check": "red",
    "open": "yellow",
    "ambiguous": "red",
}


def render_check(results: Results) -> str:
    since = [f"Only what is new since {results.since[:12]} is reported."] if results.since else []
    parts = [line for part in results.parts if part.status != "off" for line in _part(part)]
    if off := [part.name for part in results.parts if part.status == "off"]:
        parts.append(f"switched off: {', '.join(off)}")
    return paragraphs(*_details(results), parts, [*since, _total(results)])


def render_owed(rows: list[OwedRow], results: Results) -> str:
    listing = [
        click.style(f"{row.state:<11}", fg=_COLOURS.get(row.state))
        + printable(f"{row.path}:{row.line}  {brief(row.owner or '(no owner)')}  {brief(row.text)}")
        for row in rows
    ]
    states = Counter(row.state for row in rows)
    tally = f"{count(len(rows), 'row')}: " + ", ".join(
        f"{states[s]} {s}" for s in ("open", "closed", "ambiguous")
    )
    remarks = [printable(line) for part in results.parts for line in _remarks(part)]
    return paragraphs(listing, *_details(results), [tally, *remarks, _total(results)])


def row_fields(row: OwedRow) -> dict[str, Any]:
    return {
        "path": row.path,
        "line": row.line,
        "state": row.state,
        "owner": row.owner,
        "issues": [int(name[1:]) for name in row.issues if name.startswith("#")],
        "local_issues": [name for name in row.issues if not name.startswith("#")],
        "anchors": [anchor.text for anchor in row.anchors if not anchor.is_file],
        "verdict": row.verdict,
        "text": row.text,
    }


def brief(text: str) -> str:
    return shorten(text[:400], 100, placeholder=" ...") if " " in text[:90] else text[:100]


def paragraphs(*sections: list[str]) -> str:
    return "\n\n".join("\n".join(section) for section in sections if section) + "\n"


def _details(results: Results) -> list[list[str]]:
    skipped = [printable(f"skipped {each.path}: {each.cause}") for each in results.skipped]
    return [skipped, [finding_line(each) for each in sorted(results.findings, key=lambda each: each.fails)]]


def finding_line(finding: Finding) -> str:
    place = printable(f"{finding.path}:{finding.line}: ") if finding.path else ""
    rule = click.style(finding.rule, fg="red" if finding.fails else "yellow")
    return f"{place}{rule}: {printable(finding.message)}"


def _part(part: PartResult) -> Iterator[str]:
    amounts = [count(part.checked, part.unit)] if part.unit else []
    amounts += [count(part.findings, "finding")] if part.findings else []
    amounts += [f"{part.preexisting} from before"] if part.preexisting else []
    status = click.style(f"{part.status.replace('-', ' '):<18}", fg=_COLOURS.get(part.status))
    yield f"{part.name:<14}{status}{', '.join(amounts)}".rstrip()
    yield from (" " * 32 + printable(line) for line in _remarks(part))


def _remarks(part: PartResult) -> list[str]:
    return [*part.notes, *(f"could not check: {cause}" for cause in part.could_not_check)]


def _total(results: Results) -> str:
    failing = sum(each.fails for each in results.findings)
    line = count(len(results.findings), "finding") + (f", {failing} failing" if results.findings else "")
    if results.exit_code == 3:
        incomplete = any(part.could_not_check for part in results.parts)
        line += "; not a pass, because " + (
            "not everything could be checked" if incomplete else "nothing was checked"
        )
    return click.style(line, fg="red" if results.exit_code else "green", bold=True)
