"""Checks that matrix rows are unique, are in a known state, and have what that state requires."""

import re
from collections.abc import Iterator

from livepath_audit.check.anchors import AnchorChecker
from livepath_audit.check.part import Context, Outcome, finding, malformed
from livepath_audit.project.roles import Role
from livepath_audit.records.anchors import Anchor
from livepath_audit.records.library import is_markdown, row_of
from livepath_audit.records.markdown import Table
from livepath_audit.records.matrix import MatrixRow
from livepath_audit.syntax.registry import RUST, language_of

STATES = (
    *("INVENTORIED", "SPIKE", "READY", "ACTIVE", "GATING", "PARTIAL", "DONE", "BLOCKED"),
    *("ANCHOR-BACKFILL", "BUILD-ONLY", "UNTRACED"),
)
_SPECIFIED = ("READY", "ACTIVE", "GATING", "BLOCKED", "DONE")
_CLAIMED = ("SPIKE", "ACTIVE")


def check_matrices(context: Context) -> Outcome:
    rows, checker = context.matrices.rows, AnchorChecker(context)
    outcome = Outcome(len(rows), "row", malformed(context.matrices.malformed))
    known = [state.upper() for state in context.project.config.states] or STATES
    seen: dict[str, MatrixRow] = {}
    for row in rows:
        first = seen.setdefault(row.id.upper(), row)
        problems = (
            [] if first is row else [("duplicate-row", f"is already a row at {first.path}:{first.line}")]
        )
        # What follows the state may name other things, as in "`BLOCKED` on `KV-TRIM`".
        if row.state not in known or any(word in known for word in row.states[1:]):
            written = " and ".join(row.states) or "empty"
            problems.append(
                ("unknown-state", f"needs one state, and its state is {written}; use {', '.join(known)}")
            )
        else:
            problems += [
                (rule, f"is {row.state}, but {lack}")
                for rule, lack in _unmet_requirements(context, row, checker)
            ]
        outcome.findings += [
            finding(rule, row.path, row.line, f"{row.id} {text}", row.id) for rule, text in problems
        ]
    return outcome


def spec_paths(context: Context, row: MatrixRow) -> list[str]:
    """The specs that a row cites, or else the one named after it."""
    cited = [path for anchor in row.specs for path in context.library.resolver.candidates(anchor)]
    return cited if row.specs else [path for path in context.library.specs if row_of(path) == row.id.upper()]


def _unmet_requirements(
    context: Context, row: MatrixRow, checker: AnchorChecker
) -> Iterator[tuple[str, str]]:
    """The rule and the message for each thing that the row's state requires and the row lacks."""
    rules = context.project.config.row_rules
    if row.state in _SPECIFIED:
        specs = spec_paths(context, row)
        if not specs:
            yield (
                "row-without-spec",
                f"its spec {row.specs[0].file} does not exist" if row.specs else "it has no spec",
            )
        elif missing := min((_missing_sections(context, path) for path in specs), key=len):
            yield "row-without-spec", f"its spec lacks the sections {', '.join(missing)}"
    if (
        row.state in _CLAIMED
        and row.has_owner_column
        and not re.search(r"\bCLAIM-" if "claim" in rules else ".", row.owner)
    ):
        yield "row-without-owner", "its owner is no CLAIM-..." if "claim" in rules else "it has no owner"
    if row.state != "DONE":
        return

    def resolves(anchor: Anchor) -> bool:
        return not is_markdown(anchor.file) and checker.check(anchor, "ours").kind in ("good", "unreadable")

    def is_test(anchor: Anchor) -> bool:
        return context.project.role(anchor.file) is Role.TEST

    def is_code(anchor: Anchor) -> bool:
        has_inline_tests = language_of(anchor.file) is RUST
        return not has_inline_tests and any(each.file == anchor.file for each in row.code)

    # Where one column holds both, the file's role tells code from tests.
    shared = row.code == row.tests
    if not any(resolves(each) and not (shared and is_test(each)) for each in row.code):
        yield "row-without-code", "no anchor to its code resolves"
    # A Tests column may cite other evidence, such as a script, but not the row's own code.
    if not any(resolves(each) and (is_test(each) or not (shared or is_code(each))) for each in row.tests):
        yield "row-without-test", "no anchor to a test of it resolves"
    if "ledger" in rules and not any("ledger" in each.file.lower() for each in row.anchors):
        yield "row-without-ledger", "it links to no ledger"
    is_hash, repository = re.fullmatch(r"[0-9a-f]{7,40}", row.owner), context.repository
    if "commit" in rules and not is_hash:
        yield "row-without-owner", "its owner is not the commit that closed it"
    elif is_hash and repository and not repository.is_shallow and not repository.commit_id(row.owner):
        yield "row-without-owner", f"its owner {row.owner} is no commit of this repository"


def _missing_sections(context: Context, path: str) -> list[str]:
    """The required sections that a spec lacks. A row of a two-column table counts as a section."""
    wanted = context.project.config.spec_sections
    sections = context.library.sections(path) if wanted else []
    tables = [block for section in sections for block in section.blocks if isinstance(block, Table)]
    titles = [section.title for section in sections] + [
        r.cells[0].plain.lower() for t in tables for r in t.rows
    ]
    return [name for name in wanted if not any(title.startswith(name.lower()) for title in titles)]
