"""Declared gates: one file for each row, in `.agents/gates/<ROW>.toml`."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from livepath_audit.errors import SourceError, UsageError
from livepath_audit.mutation.model import Change, DeleteCall, DisableGuard, Patch, Replace, Revert, Site
from livepath_audit.project.tables import SettingsTable, parse_toml
from livepath_audit.project.text import read_named

GATES_FOLDER = ".agents/gates"
_MOST_BYTES = 1_000_000
_RUNNING = ("command", "build", "controls")
# The key that names each kind of mutation, and the other keys that it takes.
_KINDS = {"caller": ("callee",), "guard": ("text",), "replace": ("old", "new"), "revert": (), "patch": ()}
_MUTATION_HEADER = re.compile(r"^[ \t]*\[\[\s*mutations\s*\]\]", re.MULTILINE)


@dataclass(frozen=True)
class Mutation:
    """One `[[mutations]]` table, with the gate's commands filled in where it sets none."""

    line: int
    change: Change
    command: str
    build: str | None
    controls: tuple[str, ...]


@dataclass(frozen=True)
class Gate:
    row: str
    path: str
    needs: tuple[str, ...]
    covers: tuple[str, ...]
    mutations: tuple[Mutation, ...]


def load_gates(root: Path) -> list[Gate]:
    folder = root / GATES_FOLDER
    files = sorted(folder.rglob("*")) if folder.is_dir() else []
    return [
        _read(root, file)
        for file in files
        if file.suffix.lower() == ".toml" and not file.name.startswith(".")
    ]


def _read(root: Path, file: Path) -> Gate:
    path = file.relative_to(root).as_posix()
    if file.is_file() and file.stat().st_size > _MOST_BYTES:
        raise UsageError(f"{path}: a gate file may have at most {_MOST_BYTES:,} bytes")
    return parse_gate(path, read_named(file, path))


def parse_gate(path: str, source: str) -> Gate:
    """Raises UsageError, with the line, for a file that is not a valid gate."""
    try:
        gate = SettingsTable(parse_toml(source), path, source)
    except SourceError as error:
        line = re.search(r"at line (\d+)", str(error))
        raise UsageError(f"{path}:{line[1] if line else len(source.splitlines())}: {error}") from error
    gate.allow_only(*_RUNNING, "needs", "covers", "mutations")
    entries = gate.values.get("mutations")
    if not isinstance(entries, list) or not entries or not all(isinstance(entry, dict) for entry in entries):
        gate.refuse("a gate needs at least one [[mutations]] table", "mutations")
    starts = [found.start() for found in _MUTATION_HEADER.finditer(source)]
    if len(starts) != len(entries):  # they are written inline
        starts = [max(0, source.find("mutations"))] * len(entries)
    tables = [SettingsTable(entry, path, source, start) for entry, start in zip(entries, starts, strict=True)]
    needs = tuple(need.strip().lower() for need in gate.texts("needs"))
    mutations = tuple(_mutation(each, gate) for each in tables)
    return Gate(Path(path).stem, path, needs, gate.texts("covers"), mutations)


def _mutation(table: SettingsTable, gate: SettingsTable) -> Mutation:
    kinds = [kind for kind in _KINDS if kind in table.values]
    if len(kinds) != 1:
        table.allow_only(*_KINDS, *(key for keys in _KINDS.values() for key in keys), *_RUNNING)
        table.refuse(f"a mutation needs exactly one of the keys {', '.join(_KINDS)}")
    table.allow_only(*kinds, *_KINDS[kinds[0]], *_RUNNING)
    command, build, controls = (table if key in table.values else gate for key in _RUNNING)
    return Mutation(
        table.line(),
        _change(kinds[0], table),
        _command(command, "command"),
        _command(build, "build") if "build" in build.values else None,
        controls.texts("controls"),
    )


def _change(kind: str, table: SettingsTable) -> Change:
    if kind == "caller":
        return DeleteCall(_site(table, kind), table.text("callee"))
    if kind == "guard":
        return DisableGuard(_site(table, kind), table.text("text") if "text" in table.values else "")
    if kind == "replace":
        return Replace(_site(table, kind), table.text("old"), table.text("new", may_be_empty=True))
    if kind == "patch":
        return Patch(table.text(kind))
    path, _, revision = table.text(kind).partition("@")
    if not revision:
        table.refuse("revert must be FILE@REV", kind)
    return Revert(path, revision)


def _command(table: SettingsTable, key: str) -> str:
    """Shell code, or a list of words."""
    value = table.values.get(key)
    return shlex.join(table.texts(key)) if value and isinstance(value, list) else table.text(key)


def _site(table: SettingsTable, key: str) -> Site:
    path, _, symbol = table.text(key).strip().replace("\\", "/").partition("::")
    if re.search(r":\d+$", path):
        table.refuse(f"{key} names a line, and lines shift; write FILE::SYMBOL", key)
    return Site(path, symbol=symbol or None)
