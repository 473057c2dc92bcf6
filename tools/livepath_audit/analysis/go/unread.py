"""The flags, environment variables and config fields that production accepts and never reads.

Nothing is reported of a setting that another string names, or of a struct that is printed or handed on whole.
"""

import re
from collections import Counter
from collections.abc import Iterator

from livepath_audit.analysis.facts import Node, UnreadSetting, owner
from livepath_audit.analysis.go.dispatch import named_in
from livepath_audit.analysis.go.model import Named, Type, Variable, is_exported
from livepath_audit.analysis.go.program import Program
from livepath_audit.analysis.native.graph import SETTINGS_CLASS
from livepath_audit.project.roles import Role
from livepath_audit.syntax.go.grammar import strings_in
from livepath_audit.syntax.native.closure import reachable

_KEPT_ON_PURPOSE = re.compile(r"(?i)deprecat|ignored|compatib|no effect|unused|no-?op|legacy|obsolete")
_READS_ALL_FLAGS = re.compile(r"\.(?:Visit(?:All)?|BindPFlags)\(|posflag|\.Lookup\(\w")
_TAG = re.compile(r'\b(env|envconfig|long|yaml|toml|json|mapstructure|koanf|hcl):"(\w[\w.-]*)')


def unread_settings(program: Program) -> Iterator[UnreadSetting]:
    dumped = _with_inner(program, program.dumped)
    exempt = {each.variable for named in dumped for each in named.fields.values()}
    kept = [
        e
        for e in program.kept
        if not (e.variable and (e.variable in exempt or _is_read(program, e.variable)))
    ]
    shipped = [e.code for e in program.files if kept and program.project.role(e.path) is Role.PRODUCTION]
    spelt = Counter(each.lstrip("-") for code in shipped for each in strings_in(code))
    spelt.subtract(each.name.lstrip("-") for each in kept)
    reads_all = any(map(_READS_ALL_FLAGS.search, shipped))
    for name, _, place, line, code in kept:
        is_flag, word = name.startswith("-"), name.lstrip("-")
        if spelt[word] or f'"{word}"' not in code or _KEPT_ON_PURPOSE.search(code.replace(word, "")):
            continue
        if not (is_flag and (reads_all or word in ("h", "help", "version"))):
            yield UnreadSetting("flag" if is_flag else "environment variable", name, place, line)
    for named in _with_inner(program, program.filled):
        if named not in dumped and SETTINGS_CLASS.search(named.name.rpartition(".")[2]):
            yield from _fields(program, named)


def _fields(program: Program, named: Named) -> Iterator[UnreadSetting]:
    file = named.declarations[0][0]
    lines = file.code.split("\n")
    for name, each in named.fields.items() if len(named.declarations) == 1 else ():
        line, tag = each.variable.line, _TAG.search(each.tag)
        above = lines[line - 2].strip()
        is_meant = "eprecated" in lines[line - 1] or (
            above.startswith("//") and _KEPT_ON_PURPOSE.search(above)
        )
        if (
            tag
            and is_exported(name)
            and not (each.is_embedded or is_meant or _is_read(program, each.variable))
        ):
            yield UnreadSetting("config field", f"{named.name.rpartition('.')[2]}.{name}", file.node, line)


def _is_read(program: Program, variable: Variable) -> bool:
    """What outside code may read is left out, as `dumped` covers it. Its places have an obstacle."""
    places = (place for place, _ in variable.reads or () if not (isinstance(place, Node) and place.obstacle))
    return any(program.project.role(owner(each).path) is Role.PRODUCTION for each in places)


def _with_inner(program: Program, kinds: list[Type]) -> dict[Named, None]:
    def inner(named: Named) -> Iterator[Named]:
        for kind in (named.base, *(each.variable.type for each in program.resolve(named).fields.values())):
            yield from named_in(kind)

    return dict.fromkeys(reachable((named for each in kinds for named in named_in(each)), inner))
