"""Removes the imports, constants and files that only removed Python code needed."""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Iterator

from livepath_audit.analysis.dead_code import SETTINGS_FILE, DeadCode
from livepath_audit.fix.draft import WORD, Draft, module_name
from livepath_audit.fix.pieces import Going, Piece
from livepath_audit.fix.python_edits import Edits, without_names
from livepath_audit.fix.python_names import (
    Import,
    Modules,
    bound_name,
    importers,
    is_pure,
    mentions_in,
)
from livepath_audit.project.roles import Role
from livepath_audit.syntax.python.nodes import last_name

_CONSTANT = re.compile(r"_?[A-Z][A-Z0-9_]*|_[a-z]\w*|log|logger")
_KEPT_ON_PURPOSE = re.compile(r"(?i)#.*(noqa(?!:)|F401|unused-import|side.effect|regist|keep)")


class Tidying:
    """Removes what a file used before an edit and no longer does, until nothing more comes loose."""

    def __init__(self, before: Draft, draft: Draft, dead: DeadCode) -> None:
        self._before, self._draft, self._dead = Modules(before), draft, dead
        # By file, the names that other files no longer import from it.
        self._released: dict[str, set[str]] = defaultdict(set)

    def run(self, paths: list[str]) -> None:
        pending, touched = list(paths), dict.fromkeys(paths)
        while pending:
            modules, path = Modules(self._draft), pending.pop()
            file = modules.file(path)
            if file and not self._draft.why_not_editable(path):
                edits = Edits(file)
                sources = self._tidy(modules, edits)
                if splices := edits.splices():
                    self._draft.splice(path, splices)
                    touched[path] = None
                    pending += [*sources, path]
        while empty := next(filter(self._is_empty, filter(self._draft.exists, touched)), None):
            self._draft.delete(empty)

    def _tidy(self, modules: Modules, edits: Edits) -> list[str]:
        """Returns the files from which it no longer imports something."""
        path, found = edits.file.path, mentions_in(edits.file)
        earlier = self._before.file(path)
        assert earlier
        before, sources = mentions_in(earlier), list[str]()
        if {"globals", "eval", "exec"} & found.names.keys():
            return []

        def has_lost_its_uses(name: str, own: int) -> bool:
            was_used = len(before.names.get(name, ())) > own or name in before.strings
            is_used = len(found.names.get(name, ())) > own or name in found.strings
            is_exported = any(name in each for each in found.exports.values())
            is_loose = (was_used or name in self._released[path]) and not (is_used or is_exported)
            return is_loose and not _is_used_elsewhere(modules, path, name)

        for statement in _plain_statements(edits.file.parsed.tree):
            if _KEPT_ON_PURPOSE.search(
                "\n".join(edits.file.lines[statement.lineno - 1 : statement.end_lineno])
            ):
                continue
            if isinstance(statement, Import):
                gone = [each for each in statement.names if has_lost_its_uses(bound_name(each), 0)]
                if path.endswith(("__init__.py", "conftest.py", "settings.py")):
                    # What these files import is there for others too.
                    gone = [each for each in gone if _is_standard(statement, each)]
                if statement in edits.file.parsed.tree.body:
                    gone = _without_effects(modules, path, statement, gone)
                if gone and len(gone) == len(statement.names):
                    edits.removed.add(statement)
                elif gone:
                    edits.replaced[statement] = without_names(
                        edits.code(statement), set(map(bound_name, gone))
                    )
                for alias in gone:
                    for source in modules.sources(path, statement, alias):
                        self._released[source].add(alias.name)
                        sources.append(source)
            elif name := _constant_name(statement):
                is_api = self._dead.project.is_library(path) and not name.startswith(("_", "log"))
                if has_lost_its_uses(name, 1) and not (is_api or SETTINGS_FILE.search(path)):
                    edits.removed.add(statement)
        return sources

    def _is_empty(self, path: str) -> bool:
        modules = Modules(self._draft)
        file, name = modules.file(path), path.rpartition("/")[2]
        is_test = self._dead.project.role(path) is Role.TEST
        if (
            not file
            or name.startswith("__")
            or (self._dead.project.is_library(path) and name[0] != "_" and not is_test)
        ):
            return False
        is_loaded = path in self._dead.loaded
        for each in file.parsed.tree.body:
            if isinstance(each, Import):
                if is_loaded and modules.acts(path, each):
                    return False
            elif not (_is_docstring(each) or mentions_in(file).exports.get(each) == set()):
                return False
        return not any(importers(modules, path, Going([Piece(path, path, 1, 1)])))


def _is_standard(statement: Import, alias: ast.alias) -> bool:
    module = (
        "." * statement.level + (statement.module or "")
        if isinstance(statement, ast.ImportFrom)
        else alias.name
    )
    return module.partition(".")[0] in sys.stdlib_module_names


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _plain_statements(tree: ast.Module) -> Iterator[ast.stmt]:
    for each in tree.body:
        is_for_types = isinstance(each, ast.If) and last_name(each.test) == "TYPE_CHECKING"
        yield from each.body if isinstance(each, ast.If) and is_for_types else [each]


def _constant_name(statement: ast.stmt) -> str:
    if isinstance(statement, ast.Assign | ast.AnnAssign) and is_pure(statement.value):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        if len(targets) == 1 and isinstance(targets[0], ast.Name) and _CONSTANT.fullmatch(targets[0].id):
            return targets[0].id
    return ""


def _without_effects(
    modules: Modules, path: str, statement: Import, gone: list[ast.alias]
) -> list[ast.alias]:
    """Those of the unused names that can go, because whatever they load does nothing or is still loaded."""
    free = list(gone)
    for alias in gone:
        sources = modules.sources(path, statement, alias)
        others = (each for each in statement.names if each not in free)
        is_still_loaded = isinstance(statement, ast.ImportFrom) and any(
            modules.sources(path, statement, each) == sources for each in others
        )
        if not is_still_loaded and modules.loading_acts(path, statement, alias):
            free.remove(alias)
    return free


def _is_used_elsewhere(modules: Modules, home: str, name: str) -> bool:
    holders = modules.holders(home, name)
    stems = {module_name(path) for path, _ in holders}
    for path in modules.draft.having(name):
        file = modules.file(path)
        if file is None:
            if stems.intersection(WORD.findall(modules.draft.open(path).text)) and name.isupper():
                return True
        elif path != home:
            found = mentions_in(file)
            receivers = modules.module_aliases(found, stems)
            is_imported = any(each.name == name for statement in found.imports for each in statement.names)
            if (any(holder == path for holder, _ in holders) and (is_imported or name in found.names)) or any(
                receiver in receivers for _, receiver in found.attributes.get(name, ())
            ):
                return True
            # As in `patch("app.cli.os")` or `setattr(cli, "os", fake)`.
            for _, text in found.strings.get(name, ()):
                if stems.intersection(WORD.findall(text)) or (
                    text == name and receivers & found.names.keys()
                ):
                    return True
    return False
