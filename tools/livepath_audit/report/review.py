"""`audit review` for a terminal and for a pull request, and `audit affected`."""

import re
from collections.abc import Iterator

import click

from livepath_audit.analysis.model import Finding
from livepath_audit.report.text import count, finding_line, paragraphs, printable, titled
from livepath_audit.review.affected import Affected
from livepath_audit.review.run import Checked, Review

_NOT_CHECKED = "NOT CHECKED"
# GitHub refuses a comment of more than 65,536 characters.
_MOST_SECTION_CHARACTERS = 18_000
# Words that Markdown or GitHub could turn into markup, a link, a mention or an emoji.
_PLAIN_WORD = re.compile(r"\(?[A-Za-z0-9]+(?:[-'][A-Za-z0-9]+)*[.,:;)]{0,2}")


def _sections(review: Review) -> list[tuple[str, list[Finding]]]:
    return [
        ("Must fix", [each for each in review.findings if each.fails]),
        ("Non-blocking", [each for each in review.findings if not each.fails]),
    ]


def _summary(review: Review) -> str:
    must, others = (len(findings) for _, findings in _sections(review))
    if review.verdict is None:
        return f"not a pass, because {count(len(review.unread), 'changed source file')} could not be read"
    files = count(review.files, "file")
    return f"{must} to fix and {others} non-blocking, in {files} changed since {review.since[:12]}"


def _amounts(checked: Checked) -> str:
    amounts = [count(checked.examined, checked.unit)]
    amounts += [count(checked.findings, "finding")] if checked.findings else []
    return ", ".join(amounts + ([f"{checked.waived} waived"] if checked.waived else []))


def _remarks(review: Review) -> Iterator[str]:
    for checked in review.checked:
        yield from (f"{checked.rule} could not check: {cause}" for cause in checked.could_not_check)
    yield from (f"skipped {each.path}: {each.cause}" for each in review.skipped)
    yield from (f"waived {each.rule} at {each.path}:{each.line}: {each.reason}" for each in review.waived)


def render_review(review: Review) -> str:
    sections = [titled(title, list(map(finding_line, each)) or ["none"]) for title, each in _sections(review)]
    checked = [f"{each.rule:<25}{_amounts(each)}" for each in review.checked]
    verdict = click.style(
        review.verdict or _NOT_CHECKED, fg="red" if review.exit_code else "green", bold=True
    )
    sections.append(titled("Checked", [*checked, *map(printable, _remarks(review))]))
    return paragraphs(*sections, [f"{verdict}: {_summary(review)}"])


def render_markdown(review: Review) -> str:
    sections = [[f"## audit review: {review.verdict or _NOT_CHECKED}"], [f"{_summary(review).capitalize()}."]]
    for title, findings in _sections(review):
        items = [
            f"{_code(f'{each.path}:{each.line}')} **{each.rule}**: {_escaped(each.message)}"
            for each in findings
        ]
        sections += [[f"### {title}"], _listed(items) or ["None."]]
    table = [
        "| Rule | Examined |",
        "|---|---|",
        *(f"| {each.rule} | {_amounts(each)} |" for each in review.checked),
    ]
    return paragraphs(*sections, ["### Checked"], table, _listed(list(map(_escaped, _remarks(review)))))


def _listed(items: list[str]) -> list[str]:
    lines: list[str] = []
    size = 0
    for done, item in enumerate(items):
        if (size := size + len(item) + 3) > _MOST_SECTION_CHARACTERS:
            return [*lines, f"- and {len(items) - done} more, which `--format text` lists"]
        lines.append(f"- {item}")
    return lines


def _code(text: str) -> str:
    """A code span, in which nothing is markup. Its fence is longer than any run of backticks inside."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{printable(text)}{padding}{fence}"


def _escaped(message: str) -> str:
    """Quoted source, and any other word that is not plain, goes in a code span."""
    pieces = []
    for found in re.finditer(r"(?<!\S)`([^`]+)`([.,:;]?)(?!\S)|(\S+?)([.,:;]?)(?!\S)", printable(message)):
        is_plain = _PLAIN_WORD.fullmatch(found[0])
        pieces.append(found[0] if is_plain else _code(found[1] or found[3]) + (found[2] or found[4] or ""))
    return " ".join(pieces)


def render_affected(affected: Affected) -> str:
    tests = [f"{each.path}:{each.line}  {each.id}".rstrip() for each in affected.tests]
    total = (
        f"{len(tests)} of {count(affected.total_tests, 'test')} and {len(affected.gates)} of "
        f"{count(affected.total_gates, 'gate')} can be reached by the change since {affected.since[:12]}"
    )
    lists = {"Tests": tests, "Gates": affected.gates, "All are listed, because": affected.reasons}
    return paragraphs(*(titled(title, list(map(printable, rows))) for title, rows in lists.items()), [total])
