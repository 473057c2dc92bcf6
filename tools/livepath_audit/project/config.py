"""The audit's settings, from `[tool.audit]` in pyproject.toml or from `.agents/audit.toml`."""

import difflib
import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from livepath_audit.errors import SourceError, UsageError
from livepath_audit.project.manifests.tables import parse_toml
from livepath_audit.project.text import decode

OWN_FILE = ".agents/audit.toml"
RULES = (
    "unreached-guard",
    "unproven-guard",
    "unpassed-parameter",
    "unselectable-branch",
    "private-surface",
    "test-only-instrument",
)
PARTS = (
    "reachability",
    "owed",
    "anchors",
    "matrices",
    "pins",
    "tests",
    "commits",
    "append-only",
    "review",
    "gates",
)
_CHOICES = {
    "skip": PARTS,
    "commit-rules": ("no-final-period", "body", "attribution"),
    "row-rules": ("claim", "ledger", "commit"),
}


@dataclass(frozen=True)
class Config:
    entry: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    guards: tuple[str, ...] = ()
    fail_on: tuple[str, ...] = ()
    discover: bool = True
    library: bool = False
    max_file_bytes: int = 4_000_000
    max_flow_lines: int = 400_000
    # Records and `audit check`. Where one is empty, `docs/audit/check.md` gives what applies instead.
    skip: tuple[str, ...] = ()
    specs: tuple[str, ...] = ()
    issues: tuple[str, ...] = ()
    records: tuple[str, ...] = ()
    archives: tuple[str, ...] = ()
    upstream_paths: tuple[str, ...] = ()
    min_anchors: int = 0
    matrices: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    spec_sections: tuple[str, ...] = ()
    row_rules: tuple[str, ...] = ()
    commit_rules: tuple[str, ...] = ()
    commit_markers: tuple[str, ...] = ()
    subject_patterns: tuple[str, ...] = ()
    trailers: tuple[str, ...] = ()
    append_only: tuple[str, ...] = ()
    # What `audit mutate` links to instead of copying.
    scratch_links: tuple[str, ...] = ()
    # Where each (key, value) was written, for error messages. The rest came from the command line.
    origins: dict[tuple[str, str], str] = field(default_factory=dict)

    def origin(self, key: str, value: str) -> str:
        return self.origins.get((key, value), f"--{key}")


_DEFAULTS: dict[str, Any] = {
    each.name.replace("_", "-"): each.default for each in fields(Config) if each.name != "origins"
}
_AUDIT_TABLE = re.compile(r"^\s*\[\s*tool\s*\.\s*audit\b", re.MULTILINE)


def load_config(root: Path) -> Config:
    found = find_settings(root)
    if len(found) > 1:
        raise UsageError(f"settings are in both pyproject.toml and {OWN_FILE}; keep one of them")
    return _validated(*found[0]) if found else Config()


def find_settings(root: Path) -> list[tuple[str, str, Any]]:
    """The name, text and settings table of each file that configures the audit."""
    found = []
    for name in ("pyproject.toml", OWN_FILE):
        if not (root / name).is_file():
            continue
        try:
            text = decode((root / name).read_bytes())
        except OSError as error:
            raise UsageError(f"{name}: {error.strerror}") from error
        try:
            document = parse_toml(text)
        except SourceError as error:
            if name == OWN_FILE or _AUDIT_TABLE.search(text):
                raise UsageError(f"{name}: {error}") from error
            continue  # Not ours to refuse: root discovery lists it as skipped.
        tool = document.get("tool")
        if isinstance(tool, dict) and "audit" in tool:
            found.append((name, text, tool["audit"]))
        elif name == OWN_FILE:
            found.append((name, text, document))
    return found


def _validated(name: str, text: str, table: Any) -> Config:
    if not isinstance(table, dict):
        raise UsageError(f"{name}: tool.audit must be a table")
    header = _AUDIT_TABLE.search(text)

    def where(key: str) -> str:
        pattern = re.compile(rf"^[ \t\[]*(tool\.audit\.)?[\"']?{re.escape(key)}\b", re.MULTILINE)
        match = pattern.search(text, header.start() if header else 0)
        return f"{name}:{text.count(chr(10), 0, match.start()) + 1}" if match else name

    values: dict[str, Any] = {}
    origins = {}
    for key, value in table.items():
        if key not in _DEFAULTS:
            raise UsageError(f"{where(key)}: unknown key {key!r}; {_suggestion(key, list(_DEFAULTS))}")
        expected = type(_DEFAULTS[key])
        if expected is tuple:
            if not isinstance(value, list) or not all(isinstance(item, str) and item for item in value):
                raise UsageError(f"{where(key)}: {key} must be a list of strings, none of them empty")
            origins.update({(key, item): f"{where(key)}: {key}" for item in value})
            value = tuple(value)
        elif type(value) is not expected or (expected is int and value <= 0):
            wanted = "true or false" if expected is bool else "a positive whole number"
            raise UsageError(f"{where(key)}: {key} must be {wanted}")
        values[key.replace("-", "_")] = value
    for rule in values.get("fail_on", ()):
        if rule not in RULES:
            raise UsageError(f"{where('fail-on')}: unknown rule {rule!r}; {_suggestion(rule, list(RULES))}")
    for key, choices in _CHOICES.items():
        for choice in table.get(key, ()):
            if choice not in choices:
                advice = _suggestion(choice, list(choices))
                raise UsageError(f"{where(key)}: {key} has no choice {choice!r}; {advice}")
    return Config(**values, origins=origins)


def _suggestion(word: str, known: list[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"the choices are {', '.join(known)}"
