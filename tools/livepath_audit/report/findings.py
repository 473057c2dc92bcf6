"""The formats in which any command's findings go to a CI service."""

from collections.abc import Sequence
from pathlib import Path

from livepath_audit.analysis.model import Finding, Skipped
from livepath_audit.report.github import render_github
from livepath_audit.report.sarif import render_sarif, repository_prefix

FINDING_FORMATS = ("sarif", "github")


def render_findings(form: str, findings: Sequence[Finding], skipped: Sequence[Skipped], root: Path) -> str:
    render = render_sarif if form == "sarif" else render_github
    return render(findings, skipped, repository_prefix(root))
