"""The shell steps of scripts, makefiles and CI jobs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_SCRIPT = re.compile(r"#!.*\b(?:ba|da|z|k)?sh\b(.*)")
_MAKEFILE = re.compile(r"(?i)(?:^|/)(?:GNU)?makefile$|\.mk$")
_COMMAND_KEY = re.compile(r"([ \t-]*)(?:run|script|command|before_script):[ \t]*(.*)")
_HEREDOC = re.compile(r"(?<!<)<<-?[ \t]*['\"]?(\w+)")
_STRICT_SHELL = re.compile(r"(?m)^[ \t-]*shell:[ \t]*['\"]?bash['\"]?[ \t]*$|^[ \t-]*shell:.*pipefail")


@dataclass(slots=True)
class Script:
    """Commands that one shell runs, each with its line."""

    commands: list[tuple[int, str]]
    # What the shell is started with, as `set` would take it.
    options: str = ""


def scripts_in(path: str, text: str) -> list[Script]:
    lines = text.split("\n")
    shebang = _SCRIPT.match(lines[0])
    if shebang or path.lower().endswith((".sh", ".bash")):
        return [Script(list(_commands(lines, 1)), shebang[1] if shebang else "")]
    if _MAKEFILE.search(path):
        flags = re.search(r"(?m)^(?:\.SHELLFLAGS|SHELL)\b.*?=(.* -.*)", text)
        recipes = (each for each in _commands(lines, 1) if each[1].startswith("\t"))
        # Make expands `$(NAME)` itself, and hands `$$` to the shell as `$`.
        return [
            Script(
                [(line, re.sub(r"(?<!\$)\$\((\w+)\)", r"\1", code).lstrip("\t@+"))], flags[1] if flags else ""
            )
            for line, code in recipes
        ]
    return (
        list(_jobs(lines, bool(_STRICT_SHELL.search(text))))
        if path.lower().endswith((".yml", ".yaml"))
        else []
    )


def _jobs(lines: list[str], has_pipefail: bool) -> Iterator[Script]:
    for row, line in enumerate(lines):
        if not (key := _COMMAND_KEY.fullmatch(line)):
            continue
        end = row + 1
        while end < len(lines) and (not lines[end].strip() or lines[end][: len(key[1]) + 1].isspace()):
            end += 1
        first = "" if key[2][:1] in "|>" else re.sub(r"^(['\"])(.*)\1$", r"\2", key[2])
        rest = [re.sub(r"^\s*- ", "", each) for each in lines[row + 1 : end]]
        block = [" ".join([first, *rest])] if key[2].startswith(">") else [first, *rest]
        yield Script(list(_commands(block, row + 1)), "-e -o pipefail" if has_pipefail else "-e")


def _commands(lines: list[str], first: int) -> Iterator[tuple[int, str]]:
    """Continued lines are joined. Comments and here-documents are left out."""
    pending, start, fence = "", first, ""
    for number, line in enumerate(lines, first):
        if fence or line.lstrip().startswith("#"):
            fence = "" if line.strip() == fence else fence
            continue
        start = start if pending else number
        pending += line.rstrip().removesuffix("\\") + " "
        if not line.rstrip().endswith(("\\", "|", "&&")):
            fence = found[1] if (found := _HEREDOC.search(pending)) else ""
            yield from [(start, pending.rstrip())] if pending.strip() else []
            pending = ""
