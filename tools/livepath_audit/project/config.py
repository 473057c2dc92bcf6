"""The audit's settings, from `[tool.audit]` in pyproject.toml or from `.agents/audit.toml`."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from livepath_audit.errors import SourceError, UsageError
from livepath_audit.project.tables import SettingsTable, parse_toml, suggestion
from livepath_audit.project.text import read_named

OWN_FILE = ".agents/audit.toml"
SETTINGS_FILES = ("pyproject.toml", OWN_FILE)
RULES = (
    "unreached-guard",
    "unreached-code",
    "unused-setting",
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
    "fail-on": RULES,
    "skip": PARTS,
    "commit-rules": ("no-final-period", "body", "attribution"),
    "row-rules": ("claim", "ledger", "commit"),
}


@dataclass(frozen=True)
class Config:
    entry: tuple[str, ...] = ()
    entry_decorators: tuple[str, ...] = ()
    entry_bases: tuple[str, ...] = ()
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
    # How a change's mutations are tested, in place of what the project's files suggest, and for how long.
    test_command: str = ""
    test_build: str = ""
    mutation_seconds: int = 600
    # No setting: under `--since`, the entries of the base, which are roots there.
    earlier_entry: tuple[str, ...] = ()
    # Where each (key, value) was written, for error messages. The rest came from the command line.
    origins: dict[tuple[str, str], str] = field(default_factory=dict)

    def origin(self, key: str, value: str) -> str:
        return self.origins.get((key, value), f"--{key}")

    def matcher(self, key: str, *patterns: str) -> Callable[[str], bool]:
        """Tells the paths that any of a setting's globs match."""
        matchers = []
        for pattern in patterns:
            try:
                matchers.append(glob_matcher(pattern))
            except ValueError as error:
                raise UsageError(f"{self.origin(key, pattern)} {pattern!r} is not a glob") from error
        return lambda path: any(matches(path) for matches in matchers)

    def matching(self, key: str, pattern: str, paths: Iterable[str], must_match: bool) -> list[str]:
        found = list(filter(self.matcher(key, pattern), paths))
        if must_match and not found:
            raise UsageError(f"{self.origin(key, pattern)} {pattern!r} matches no file")
        return found


_DEFAULTS: dict[str, Any] = {
    each.name.replace("_", "-"): each.default
    for each in fields(Config)
    if each.name not in ("origins", "earlier_entry")
}
_AUDIT_TABLE = re.compile(r"^\s*\[\s*tool\s*\.\s*audit\b", re.MULTILINE)


def load_config(root: Path) -> Config:
    return config_from(find_settings(root))


def config_from(found: list[tuple[str, str, Any]]) -> Config:
    if len(found) > 1:
        raise UsageError(f"settings are in both pyproject.toml and {OWN_FILE}; keep one of them")
    return _validated(*found[0]) if found else Config()


def find_settings(root: Path) -> list[tuple[str, str, Any]]:
    """The name, text and settings table of each file that configures the audit."""
    present = (name for name in SETTINGS_FILES if (root / name).is_file())
    return settings_in({name: read_named(root / name, name) for name in present})


def settings_in(texts: dict[str, str]) -> list[tuple[str, str, Any]]:
    found = []
    for name, text in texts.items():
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


def _validated(name: str, text: str, written: Any) -> Config:
    if not isinstance(written, dict):
        raise UsageError(f"{name}: tool.audit must be a table")
    header = _AUDIT_TABLE.search(text)
    table = SettingsTable(written, name, text, header.start() if header else 0)
    table.allow_only(*_DEFAULTS)
    values: dict[str, Any] = {}
    origins = {}
    for key, value in written.items():
        expected = type(_DEFAULTS[key])
        if expected is tuple:
            value, origin = table.texts(key), f"{name}:{table.line(key)}: {key}"
            origins.update({(key, item): origin for item in value})
        elif type(value) is not expected or (expected is int and value <= 0):
            wanted = {bool: "true or false", str: "a string"}.get(expected, "a positive whole number")
            table.refuse(f"{key} must be {wanted}", key)
        for choice in value if key in _CHOICES else ():
            if choice not in _CHOICES[key]:
                problem = "unknown rule" if key == "fail-on" else f"{key} has no choice"
                table.refuse(f"{problem} {choice!r}; {suggestion(choice, _CHOICES[key])}", key)
        values[key.replace("-", "_")] = value
    return Config(**values, origins=origins)


def glob_matcher(pattern: str) -> Callable[[str], bool]:
    pattern = pattern.replace("\\", "/")
    return GitIgnoreSpec.from_lines([pattern[1:] if pattern.startswith("./") else pattern]).match_file
