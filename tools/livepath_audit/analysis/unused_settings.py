"""`unused-setting`: a flag, config field or environment variable that is accepted and never read.

Reads are matched by name in all the files that production loads, so a namesake hides an unused setting.
Nothing is reported where reflection or a library may read the settings without naming them.
Python is judged here, from its surveys. The other languages put their answers in the facts.
"""

import re
from collections.abc import Iterator

from livepath_audit.analysis.dead_code import SETTINGS_FILE, DeadCode
from livepath_audit.analysis.declared_settings import Declared
from livepath_audit.analysis.facts import Stage, UnreadSetting, owner
from livepath_audit.analysis.model import Finding
from livepath_audit.project.roles import Role
from livepath_audit.syntax.names import last_part

RULE = "unused-setting"
_TEMPLATES = (".html", ".htm", ".jinja", ".jinja2", ".j2", ".mako", ".tmpl", ".tpl", ".mjml")


def unused_settings(dead: DeadCode) -> Iterator[Finding]:
    project = dead.project
    # Without all the source, or with only a library's half of it, any setting may have a reader.
    if project.library or any(project.role(path) is Role.PRODUCTION for path in dead.analysis.unread):
        return
    for each in dead.analysis.facts.unread_settings:
        node = owner(each.place)
        if dead.analysis.stage(each.place) <= Stage.OPT_IN and not dead.is_foreign(node.path):
            yield _finding(each, node.path, node.name)
    yield from _in_python(dead)


def _finding(setting: Declared | UnreadSetting, path: str, symbol: str) -> Finding:
    problem = f"the {setting.kind} `{setting.name}` is accepted, and production never reads it"
    return Finding(RULE, path, setting.line, f"{problem}. Use it, or remove it.", symbol)


def _in_python(dead: DeadCode) -> Iterator[Finding]:
    project = dead.project
    loaded = {path: survey for path, survey in dead.surveys.items() if path in dead.loaded}
    declared = [(path, each) for path, survey in loaded.items() for each in survey.settings]
    declared = [(path, each) for path, each in declared if not project.is_library(path)]
    if not declared:
        return
    # A script that imports nothing of the tree, and that nothing imports, can read only its own settings.
    tops = {part for path in dead.surveys for part in path.removesuffix(".py").split("/")}
    alone = {
        path for path, each in loaded.items() if each.packages.isdisjoint(tops) and dead.stands_alone(path)
    }
    attributes = set().union(*(each.attributes for path, each in loaded.items() if path not in alone))
    names = set().union(*(each.names for each in loaded.values()))
    own = {last_part(node.name.removesuffix(".__init__")) for node in dead.analysis.symbols}
    own |= {each.name for survey in loaded.values() for each in survey.classes}
    # A handler that a subcommand chose is the project's own.
    own |= {"func", "handler", "fn", "command", "callback"}
    opaque = {kind for survey in loaded.values() for kind, callee in survey.handed_over if callee not in own}

    def is_unread(path: str, setting: Declared) -> bool:
        if not setting.read_as:
            return True
        if setting.read_as in loaded[path].attributes:
            return False
        if setting.kind == "environment variable":
            others = (each for other, each in loaded.items() if other != path)
            return not any(setting.name in each.attributes for each in others) and not (
                SETTINGS_FILE.search(path) or setting.read_as in names or setting.read_as in attributes
            )
        is_used = not setting.owner or setting.owner in names or setting.owner in attributes
        return is_used and setting.kind not in opaque and setting.read_as not in attributes

    unread = [(path, each) for path, each in declared if is_unread(path, each) and _runs(dead, path, each)]
    templates = (path for path in project.files if unread and path.endswith(_TEMPLATES))
    shown = {word for path in templates for word in re.findall(r"\w+", "\n".join(dead.lines(path)))}
    for path, setting in unread:
        if setting.read_as not in shown:
            yield _finding(setting, path, dead.modules[path].name)


def _runs(dead: DeadCode, path: str, setting: Declared) -> bool:
    around = (each for each in dead.functions.get(path, ()) if each.line <= setting.line <= each.end_line)
    return all(map(dead.is_live, around)) and not dead.is_foreign(path)
