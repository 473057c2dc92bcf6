"""Declared gates: one file for each row, in `.agents/gates/<ROW>.toml`."""

import difflib
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from livepath_audit.errors import SourceError, UsageError
from livepath_audit.mutation.model import Change, DeleteCall, DisableGuard, Patch, Replace, Revert, Site
from livepath_audit.project.manifests.tables import parse_toml
from livepath_audit.project.text import decode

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
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return [_read(file) for file in files if file.suffix.lower() == ".toml" and not file.name.startswith(".")]


@dataclass(frozen=True)
class _Table:
    """A TOML table that knows where it starts, so that each error has a line number."""

    values: dict[str, Any]
    path: str
    source: str
    start: int

    def line(self, key: str = "") -> int:
        found = re.compile(rf"^[ \t\[]*[\"']?{re.escape(key)}\b", re.MULTILINE).search(
            self.source, self.start
        )
        return self.source.count("\n", 0, found.start() if key and found else self.start) + 1

    def refuse(self, complaint: str, key: str = "") -> NoReturn:
        raise UsageError(f"{self.path}:{self.line(key)}: {complaint}")

    def allow_only(self, *keys: str) -> None:
        for key in self.values.keys() - set(keys):
            close = difflib.get_close_matches(key.lower(), keys, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the keys here are {', '.join(keys)}"
            self.refuse(f"unknown key {key!r}; {hint}", key)

    def text(self, key: str, may_be_empty: bool = False) -> str:
        if key not in self.values:
            self.refuse(f"{key} is missing")
        value = self.values[key]
        if not isinstance(value, str) or not (value.strip() or may_be_empty):
            self.refuse(f"{key} must be a string that is not empty", key)
        return value

    def texts(self, key: str) -> tuple[str, ...]:
        values = self.values.get(key, [])
        if not isinstance(values, list) or not all(isinstance(each, str) and each.strip() for each in values):
            self.refuse(f"{key} must be a list of strings, none of them empty", key)
        return tuple(values)

    def command(self, key: str) -> str:
        return shlex.join(self.texts(key)) if self.values.get(key) and self._is_list(key) else self.text(key)

    def site(self, key: str) -> Site:
        path, _, symbol = self.text(key).strip().replace("\\", "/").partition("::")
        if re.search(r":\d+$", path):
            self.refuse(f"{key} names a line, and lines shift; write FILE::SYMBOL", key)
        return Site(path, symbol=symbol or None)

    def _is_list(self, key: str) -> bool:
        return isinstance(self.values[key], list)


def _read(file: Path) -> Gate:
    path = f"{GATES_FOLDER}/{file.name}"
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise UsageError(f"{path}: a gate file may have at most {_MOST_BYTES:,} bytes")
        source = decode(file.read_bytes())
        gate = _Table(parse_toml(source), path, source, 0)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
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
    tables = [_Table(entry, path, source, start) for entry, start in zip(entries, starts, strict=True)]
    needs = tuple(need.strip().lower() for need in gate.texts("needs"))
    return Gate(file.stem, path, needs, gate.texts("covers"), tuple(_mutation(each, gate) for each in tables))


def _mutation(table: _Table, gate: _Table) -> Mutation:
    kinds = [kind for kind in _KINDS if kind in table.values]
    if len(kinds) != 1:
        table.allow_only(*_KINDS, *(key for keys in _KINDS.values() for key in keys), *_RUNNING)
        table.refuse(f"a mutation needs exactly one of the keys {', '.join(_KINDS)}")
    table.allow_only(*kinds, *_KINDS[kinds[0]], *_RUNNING)
    command, build, controls = (table if key in table.values else gate for key in _RUNNING)
    return Mutation(
        table.line(),
        _change(kinds[0], table),
        command.command("command"),
        build.command("build") if "build" in build.values else None,
        controls.texts("controls"),
    )


def _change(kind: str, table: _Table) -> Change:
    if kind == "caller":
        return DeleteCall(table.site(kind), table.text("callee"))
    if kind == "guard":
        return DisableGuard(table.site(kind), table.text("text") if "text" in table.values else "")
    if kind == "replace":
        return Replace(table.site(kind), table.text("old"), table.text("new", may_be_empty=True))
    if kind == "patch":
        return Patch(table.text(kind))
    path, _, revision = table.text(kind).partition("@")
    if not revision:
        table.refuse("revert must be FILE@REV", kind)
    return Revert(path, revision)
