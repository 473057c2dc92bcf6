"""The workflow and the hooks that `audit init` adds. What a file already holds stays in it."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from livepath_audit.errors import SourceError, UsageError
from livepath_audit.project.git import checkout_of, hooks_folder
from livepath_audit.project.tables import parse_toml
from livepath_audit.project.text import read_named

_WORKFLOW = """\
name: Audit

on:
  pull_request:
  push:
    branches: [{branches}]

permissions:
  contents: read

jobs:
  audit:
    runs-on: ubuntu-latest
    defaults:
      run:
        working-directory: {folder}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # --since needs the merge base.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install the audit
        env:
          PACKAGE: {package}
        run: pip install "${{PACKAGE:?Set the repository variable AUDIT_PACKAGE to what pip should install}}"
{install}      - name: Check the change
        env:
          BASE: ${{{{ github.event.pull_request.base.sha || github.event.before }}}}
        run: |
          # The first push of a branch, and a forced one, name no commit that is here.
          git cat-file -e "$BASE^{{commit}}" 2> /dev/null || BASE=$(git rev-parse --verify -q HEAD~ || true)
          audit check ${{BASE:+--since "$BASE"}} --format github
"""
_PRE_COMMIT = """\
- repo: local
  hooks:
    - id: audit-check
      name: audit check
      entry: {entry}
      language: system
      pass_filenames: false
      always_run: true
"""
_GIT_HOOK = """\
if git rev-parse --verify --quiet HEAD > /dev/null; then
    {python} -P -m livepath_audit {arguments} || exit
fi
"""
_SHELL_SCRIPT = re.compile(r"#!.*\b(?:ba|da|z)?sh\b.*\n")
# For each agent, its settings file, its name for the stop event, and ten minutes in its unit of time.
_AGENTS = (
    (".claude/settings.json", "Stop", 600),
    (".codex/hooks.json", "Stop", 600),
    (".gemini/settings.json", "AfterAgent", 600_000),
    (".cursor/hooks.json", "stop", 600),
)
# Other tools have `audit` in their commands too, as in `cargo audit`, `pip-audit` and `rustsec/audit-check`.
_COMMAND = (
    r"""(?m)^(?:[^#\n]*(?:\b(?:run|entry):|[;&|]|\b(?:(?:uv|poetry|pdm) run|exec|then)|-m))?[ \t]*["']?"""
    r"""(?:(?:[^\s#]*/|livepath_)?audit|\$AUDIT)["']? {subcommand}\b(.*)"""
)
# The audit's own hook for pre-commit, and its workflow when another repository calls it.
_PUBLISHED = re.compile(
    r"(?im)^[^#\n]*\buses:.*livepath.*/audit\.yml|\brepo:.*livepath(?s:.*?)\bid: *audit-check"
)


def own_source() -> str:
    """What pip installed this package from, if that was a repository that CI can reach too."""
    for name in ("livepath-audit", "livepath"):
        with suppress(metadata.PackageNotFoundError, ValueError, KeyError):
            origin = json.loads(metadata.distribution(name).read_text("direct_url.json") or "")
            if origin["url"].startswith("https://") and "@" not in origin["url"]:
                return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}#subdirectory=tools"
    return ""


class Adoption:
    """Each method gives files with their new text, or with None where there is nothing to add."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self.top = checkout_of(self._root)
        self._folder = self._root.relative_to(self.top).as_posix()
        self._argument = "" if self._folder == "." else f" {shlex.quote(self._folder)}"

    def _text(self, name: str) -> str:
        return read_named(self.top / name, name) if (self.top / name).exists() else ""

    def _runs(self, subcommand: str, text: str) -> bool:
        """Whether some text runs the audit on this project, and not only on another in the same checkout."""
        found = re.findall(_COMMAND.format(subcommand=subcommand), text)
        if self._folder == ".":
            return bool(found or _PUBLISHED.search(text))
        folder = rf"""(?<![\w.-]){re.escape(self._folder)}/?(?:["'\s]|$)"""
        places = [*found, *re.findall(r"(?:working-directory|path):(.*)", text)]
        return bool(found or _PUBLISHED.search(text)) and any(re.search(folder, each) for each in places)

    def workflow(self, package: str, branch: str) -> tuple[Path, str | None]:
        folder = self.top / ".github/workflows"
        for file in sorted(folder.glob("*.y*ml")):
            if self._runs("check", read_named(file, file.name)):
                return file, None
        names = ("audit.yml", *(f"audit-{number}.yml" for number in range(2, 100)))
        installs = "".join(f"          {each}\n" for each in self._installs())
        return next(folder / each for each in names if not (folder / each).exists()), _WORKFLOW.format(
            branches=json.dumps(branch),
            folder=json.dumps(self._folder),
            package=json.dumps(package) if package else "${{ vars.AUDIT_PACKAGE }}",
            install=installs and f"      - name: Install what the tests need\n        run: |\n{installs}",
        )

    def _installs(self) -> Iterator[str]:
        lists = sorted(each.name for each in self._root.glob("*requirements*.txt") if "doc" not in each.name)
        yield from (f"pip install -r {shlex.quote(each)}" for each in lists)
        manifest: dict[str, Any] = {}
        with suppress(SourceError, UsageError):
            manifest = parse_toml(read_named(self._root / "pyproject.toml", "pyproject.toml"))
        wanted = ("test", "tests", "testing", "dev")
        if "project" in manifest or "build-system" in manifest or (self._root / "setup.py").is_file():
            extras = [
                each
                for each in wanted
                if each in manifest.get("project", {}).get("optional-dependencies", ())
            ]
            yield f"pip install -e '.[{','.join(extras)}]'" if extras else "pip install -e ."
        yield from (f"pip install --group {e}" for e in wanted if e in manifest.get("dependency-groups", ()))
        if any(self._root.glob("*.py")) or any(self._root.glob("test*/**/*.py")):
            yield "pip install pytest"

    def commit_hooks(self) -> Iterator[tuple[Path, str | None]]:
        """The configuration is for the team. The script gates this clone, with or without pre-commit."""
        name, arguments = ".pre-commit-config.yaml", f"check{self._argument} --since HEAD --skip gates"
        text = self._text(name)
        entry = _PRE_COMMIT.format(entry=json.dumps(f"audit {arguments}"))
        yield self.top / name, None if self._runs("check", text) else _with_repo(text, entry, name)
        # A link may lead to a script that the team shares, where this machine's Python has no place.
        if (folder := hooks_folder(self.top)) is None or (file := folder / "pre-commit").is_symlink():
            return
        script = read_named(file, file.name) if file.exists() else "#!/bin/sh\n"
        if self._runs("check", script) or "generated by pre-commit" in script:
            yield file, None
        elif (first := _SHELL_SCRIPT.match(script)) and (os.access(file, os.X_OK) or not file.exists()):
            # It goes first, because the rest may end with `exec` or `exit`.
            ours = _GIT_HOOK.format(python=shlex.quote(sys.executable), arguments=arguments)
            yield file, first[0] + ours + script[first.end() :]

    def stop_hooks(self) -> Iterator[tuple[Path, str | None]]:
        """For Claude Code, and for each other agent that has a folder here."""
        command = "audit hook" + (
            self._argument and f' "$(git rev-parse --show-toplevel)"/{self._argument[1:]}'
        )
        for name, event, timeout in _AGENTS:
            if name != _AGENTS[0][0] and not (self.top / name).parent.is_dir():
                continue
            text, handler = self._text(name), {"command": command, "timeout": timeout}
            try:
                settings = json.loads(text.strip() or "{}")
                entries = settings.setdefault("hooks", {}).setdefault(event, [])
                is_there = self._runs("hook", "\n".join(_commands_in(entries)))
                entries.append(handler if event == "stop" else {"hooks": [{"type": "command", **handler}]})
            except (ValueError, AttributeError, TypeError) as error:
                raise UsageError(
                    f"{name} is not plain JSON with a list under hooks.{event}: {error}"
                ) from error
            settings = {"version": 1, **settings} if event == "stop" else settings
            indent = (re.findall(r"(?m)^[ \t]+", text) or ["  "])[0]
            yield (
                self.top / name,
                None if is_there else json.dumps(settings, indent=indent, ensure_ascii=False) + "\n",
            )


def _commands_in(entries: Any) -> Iterator[str]:
    for entry in entries:
        yield str(entry.get("command", ""))
        yield from _commands_in(entry.get("hooks", ()))


def _with_repo(text: str, entry: str, name: str) -> str:
    """Adds an entry to `repos` as text, because writing the YAML again would lose its comments."""
    with suppress(yaml.YAMLError, AttributeError, TypeError):
        before = yaml.safe_load(text) or {}
        expected = {**before, "repos": [*(before.get("repos") or []), *yaml.safe_load(entry)]}
        text = re.sub(r"(?m)^repos:[ \t]*\[\s*\]", "repos:", text) + "\n" * (text[-1:] not in ("", "\n"))
        text += "" if "repos" in before else "repos:\n"
        if block := re.search(r"(?m)^repos:.*\n(?:(?:[ \t]*(?:#.*)?\n)*(?:[ \t]+[^#\s]|-).*\n)*", text):
            indent = (re.findall(r"(?m)^( *)-", block[0]) or ["  "])[0]
            text = text[: block.end()] + re.sub(r"(?m)^(?=.)", indent, entry) + text[block.end() :]
        if yaml.safe_load(text) == expected:
            return text
    raise UsageError(f"{name} is not YAML with a block list under `repos`, so the hook cannot be added to it")
