"""Says what keeps a Python definition in place, and removes it with the imports and exports of its name."""

import ast
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from livepath_audit.analysis.dead_code import DeadCode
from livepath_audit.analysis.missing_roots import package_of
from livepath_audit.fix.draft import Draft, module_name
from livepath_audit.fix.pieces import Going, Obstacle, Piece
from livepath_audit.fix.python_edits import Edits, without_names
from livepath_audit.fix.python_names import (
    Function,
    Import,
    Modules,
    bound_name,
    importers,
    mentions_in,
    named_as_text,
)
from livepath_audit.fix.python_tidying import Tidying
from livepath_audit.project.roles import Role
from livepath_audit.syntax.python import File
from livepath_audit.syntax.python.nodes import first_line


class PythonRemover:
    def __init__(self, draft: Draft, dead: DeadCode) -> None:
        self._draft, self._dead, self._modules = draft, dead, Modules(draft)

    def obstacles(self, piece: Piece, going: Going) -> Iterator[Obstacle]:
        if not piece.definitions:
            yield from self._file_obstacles(piece.path, going)
            return
        file = self._modules.file(piece.path)
        assert file
        nodes = _nodes_of(file, piece)
        if self._dead.project.role(piece.path) is not Role.TEST:
            if self._may_be_api(piece):
                yield Obstacle("its package is also offered as a library", is_doubt=True)
            for node in nodes:
                if registrar := self._modules.registrar(node):
                    yield Obstacle(f"{registrar} may register it", is_doubt=True)
                elif self._modules.acts(piece.path, node):
                    yield Obstacle("defining it runs other code", is_doubt=True)
        if "." in piece.definitions[0].name:
            yield from self._member_obstacles(piece, going)
        else:
            yield from _global_obstacles(self._modules, piece.path, piece.word, going)

    def _may_be_api(self, piece: Piece) -> bool:
        """A package with a program is judged as an application, although others may import it too."""
        package = package_of(self._dead, piece.path)
        is_private = any(each.startswith("_") for each in piece.definitions[0].name.split("."))
        if is_private or f"{package}/__init__.py" not in self._dead.surveys:
            return False
        name, folder = posixpath.basename(package), posixpath.dirname(package).removesuffix("src").rstrip("/")
        example = rf"(?m)^[\s>]*(?:from|import) {re.escape(name)}\b|:: Software Development :: Libraries"
        return any(
            re.search(example, self._draft.open(path).text)
            for path in self._descriptions
            if posixpath.dirname(path) in (folder, "")
        )

    @cached_property
    def _descriptions(self) -> list[str]:
        pattern = r"(?i)(^|/)(readme(\.\w+)?|pyproject\.toml|setup\.(py|cfg))$"
        return [path for path in self._draft.files if re.search(pattern, path) and self._dead.lines(path)]

    def _is_in_dead_code(self, path: str, line: int) -> bool:
        """The call graph knows little of the objects that dead code is given."""
        around = (each for each in self._dead.functions.get(path, ()) if each.line <= line <= each.end_line)
        return not all(map(self._dead.is_live, around))

    def _member_obstacles(self, piece: Piece, going: Going) -> Iterator[Obstacle]:
        word = piece.word
        if word.startswith("__") and word.endswith("__"):
            yield Obstacle("a special method goes only with its class")
        if any(word in each.abstract_names for each in self._dead.surveys.values()):
            yield Obstacle("a base class may require it")
        # Where another class has such a member, only the call graph can tell which one is meant.
        has_namesake = _has_namesake(self._modules, word, going)
        scope = piece.definitions[0].name.rpartition(".")[0]
        around = [each.span for each in self._draft.parsed(piece.path).definitions if each.name == scope]
        for path, found in self._modules.having(word):
            lines = [
                line
                for line, receiver in found.attributes.get(word, ())
                if not has_namesake
                or receiver == scope.rpartition(".")[2]
                or self._is_in_dead_code(path, line)
            ]
            if path == piece.path:
                own = [
                    line for line, receiver in found.attributes.get(word, ()) if receiver in ("self", "cls")
                ]
                lines += [n for n in own + found.names.get(word, []) if any(s.holds_line(n) for s in around)]
            yield from (Obstacle(f"{path}:{n} names it") for n in lines if not going.holds(path, n))
        yield from named_as_text(self._modules, word, going)

    def _file_obstacles(self, path: str, going: Going) -> Iterator[Obstacle]:
        file = self._modules.file(path)
        body = file.parsed.tree.body if file else []
        if any(
            isinstance(e, ast.If) or (not isinstance(e, Import) and self._modules.acts(path, e)) for e in body
        ):
            yield Obstacle("it may be run as a script", is_doubt=True)
        yield from importers(self._modules, path, going)

    def remove(self, pieces: list[Piece], draft: Draft) -> None:
        edits: dict[str, Edits] = {}

        def of(path: str) -> Edits:
            file = self._modules.file(path)
            assert file
            return edits.setdefault(path, Edits(file))

        going, lost = Going(pieces), defaultdict[str, set[str]](set)
        for piece in (each for each in pieces if each.definitions):
            of(piece.path).removed.update(_nodes_of(of(piece.path).file, piece))
            if piece.path + "i" in draft.having(piece.word) and self._modules.file(piece.path + "i"):
                of(piece.path + "i").removed.update(_nodes_of(of(piece.path + "i").file, piece))
            if "." not in piece.definitions[0].name:
                for path, name in self._modules.holders(piece.path, piece.word):
                    lost[path].add(name)
        for path, names in lost.items():
            self._forget(of(path), names, lost, going)
        for path, own in edits.items():
            draft.splice(path, own.splices())
        for piece in (each for each in pieces if not each.definitions):
            draft.delete(piece.path)
        Tidying(self._draft, draft, self._dead).run([path for path in edits if draft.exists(path)])

    def _forget(self, edits: Edits, names: set[str], lost: dict[str, set[str]], going: Going) -> None:
        """Takes removed names out of one file's imports and `__all__`."""
        path, found = edits.file.path, mentions_in(edits.file)
        for statement, exported in found.exports.items():
            if exported & names:
                edits.replaced[statement] = without_names(edits.code(statement), names)
        for statement in found.imports:
            if not isinstance(statement, ast.ImportFrom) or going.holds(path, statement.lineno):
                continue
            gone = [
                alias
                for alias in statement.names
                if any(alias.name in lost.get(p, ()) for p in self._modules.sources(path, statement, alias))
            ]
            if gone and len(gone) < len(statement.names):
                edits.replaced[statement] = without_names(edits.code(statement), set(map(bound_name, gone)))
            elif gone and self._must_still_load(path, statement, going):
                package, _, module = (statement.module or "").rpartition(".")
                package = "." * statement.level + package
                start = f"from {package} import" if package else "import"
                if module:
                    edits.replaced[statement] = f"{start} {module} as _{module}"
                    edits.remarks[statement] = "  # noqa: F401 (kept for its side effects)"
                else:
                    edits.removed.add(statement)
            elif gone:
                edits.removed.add(statement)

    def _must_still_load(self, path: str, statement: ast.ImportFrom, going: Going) -> bool:
        source = self._modules.sources(path, statement, statement.names[0])[0]
        is_test = self._dead.project.role(path) is Role.TEST
        if is_test and source not in self._dead.loaded:
            return False
        return self._modules.loading_acts(path, statement, statement.names[0]) and not going.holds(source, 0)


def _nodes_of(file: File, piece: Piece) -> list[Function | ast.ClassDef]:
    lines = {each.span.line for each in file.definitions if each.name == piece.definitions[0].name}
    nodes = (each for each in ast.walk(file.parsed.tree) if isinstance(each, Function | ast.ClassDef))
    return [each for each in nodes if each.name == piece.word and first_line(each) in lines]


def _has_namesake(modules: Modules, word: str, going: Going) -> bool:
    places = ((path, line) for path, found in modules.having(word) for line in found.defined.get(word, ()))
    return any(not going.holds(path, line) and not path.endswith(".pyi") for path, line in places)


def _global_obstacles(modules: Modules, home: str, word: str, going: Going) -> Iterator[Obstacle]:
    holders = modules.holders(home, word)
    stems = {module_name(path) for path, _ in holders}
    for (path, name), is_ambiguous in holders.items():
        file = modules.file(path)
        assert file
        found = mentions_in(file)
        if is_ambiguous:
            yield Obstacle(f"{path} imports it, or its namesake from another file")
        if problem := modules.draft.why_not_editable(path):
            yield Obstacle(problem)
        for line in found.names.get(name, ()):
            if not going.holds(path, line):
                yield Obstacle(f"{path}:{line} names it")
        for node in ast.walk(file.parsed.tree) if path != home else ():
            tried = node.body if isinstance(node, ast.Try) and not going.holds(path, node.lineno) else []
            if any(bound_name(a) == name for each in tried if isinstance(each, Import) for a in each.names):
                yield Obstacle(f"{path}:{tried[0].lineno} depends on whether it can be imported")
    has_namesake = _has_namesake(modules, word, going)
    for name in {name for _, name in holders}:
        for path, found in modules.having(name):
            receivers = modules.module_aliases(found, stems)
            for line, receiver in found.attributes.get(name, ()):
                may_mean_it = receiver in receivers or not (has_namesake or receiver in ("self", "cls"))
                if may_mean_it and not going.holds(path, line):
                    yield Obstacle(f"{path}:{line} names it", is_doubt=receiver not in receivers)
        yield from named_as_text(modules, name, going)
