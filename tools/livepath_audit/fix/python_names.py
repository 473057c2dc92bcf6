"""Who names a Python definition, and whether loading a module does anything besides defining names."""

import ast
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from livepath_audit.errors import SourceError
from livepath_audit.fix.draft import WORD, Draft, lines_with, module_name
from livepath_audit.fix.pieces import Going, Obstacle
from livepath_audit.syntax.python import File
from livepath_audit.syntax.python.nodes import last_name

Function = ast.FunctionDef | ast.AsyncFunctionDef
Import = ast.Import | ast.ImportFrom
_INERT_DECORATOR = re.compile(
    r"(static|class)method|(cached_)?property|[gs]etter|deleter|(lru_)?cache|wraps|(async)?contextmanager"
    r"|dataclass|define|frozen|final|unique|total_ordering|overload|deprecated|runtime_checkable"
    r"|abstractmethod|override|no_grad|inference_mode"
)
_INERT_BASE = re.compile(
    r"object|\w*(Error|Exception|Warning|Enum|Flag)|NamedTuple|TypedDict|BaseModel|Generic|Protocol|ABC"
    r"|str|int|float|bytes|dict|list|set|tuple"
)
_PURE_CALL = re.compile(
    # A method with the name of a built-in, as in `settings.set(...)` or `model.compile()`, may do anything.
    r"(re\.)?compile|frozenset|set|dict|list|tuple|range|len|str|int|float|object|(dataclasses\.)?field"
    r"|(enum\.)?auto|(\w+\.)?(getLogger|defaultdict|Path|TypeVar|ParamSpec|NewType|namedtuple|timedelta"
    r"|Decimal|Field)"
)
# In a longer string, these may be code: a script for `python -c`, or `app.main:create` in a command.
_CODE_IN_STRING = re.compile(r"\bimport +[\w, .()]+|\b\w+\(|\b\w+(?:[.:]\w+)+")
# Importing one of these changes the process.
_ACTIVE_MODULES = frozenset(
    {
        "readline",
        "rlcompleter",
        "site",
        "this",
        "antigravity",
        "gevent",
        "eventlet",
        "setuptools",
        "_distutils_hack",
    }
    | {"pillow_avif", "pillow_heif", "hdf5plugin", "mpl_toolkits", "scienceplots", "rioxarray", "hvplot"}
    | {"ale_py", "torch_npu", "intel_extension_for_pytorch", "tensorflow_text", "pip_system_certs"}
)


@dataclass
class Mentions:
    """Where one file spells each name, by line."""

    names: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    # Each with the last name of what it is taken from.
    attributes: dict[str, list[tuple[int, str]]] = field(default_factory=lambda: defaultdict(list))
    # The words of strings that may be names, paths to names, templates or doctests. Each has its string.
    strings: dict[str, list[tuple[int, str]]] = field(default_factory=lambda: defaultdict(list))
    imports: list[Import] = field(default_factory=list)
    # The statements that give `__all__` a plain list, and the names in them.
    exports: dict[ast.stmt, set[str]] = field(default_factory=dict)
    defined: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))


@lru_cache(maxsize=4096)
def mentions_in(file: File) -> Mentions:
    found, unread = Mentions(), set[ast.AST]()
    for statement in file.parsed.tree.body:
        if isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            if last_name(target) == "__all__" and isinstance(statement.value, ast.List | ast.Tuple):
                items = [each for each in statement.value.elts if isinstance(each, ast.Constant)]
                found.exports[statement] = {str(each.value) for each in items}
                unread.update(items)
    docstrings = set[ast.AST]()
    for node in ast.walk(file.parsed.tree):
        if isinstance(node, ast.Expr):
            docstrings.add(node.value)
        elif isinstance(node, ast.Name):
            found.names[node.id].append(node.lineno)
        elif isinstance(node, ast.Attribute):
            found.attributes[node.attr].append((node.lineno, last_name(node.value) or ""))
        elif isinstance(node, ast.Global | ast.Nonlocal):
            for name in node.names:
                found.names[name].append(node.lineno)
        elif isinstance(node, Import):
            found.imports.append(node)
        elif isinstance(node, Function | ast.ClassDef):
            found.defined[node.name].append(node.lineno)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in unread:
            is_code = not re.search(r"\w\s+\w", node.value) or re.search(r">>>|\{[{%]", node.value)
            fragments = [] if is_code or node in docstrings else _CODE_IN_STRING.findall(node.value)
            for word in set(WORD.findall(node.value if is_code else " ".join(fragments))):
                found.strings[word].append((node.lineno, node.value))
    return found


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


class Modules:
    """The Python files of a draft."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self._effects: dict[str, bool] = {}

    def file(self, path: str) -> File | None:
        """None for any other kind of file, and for one that cannot be parsed."""
        try:
            file = self.draft.open(path)
            return file if isinstance(file, File) and file.parsed.tree else None
        except SourceError:
            return None

    def having(self, word: str) -> Iterator[tuple[str, Mentions]]:
        for path in self.draft.having(word):
            if file := self.file(path):
                yield path, mentions_in(file)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = defaultdict(list)
        for path in self.draft.files:
            paths[module_name(path)] += [path] if path.endswith(".py") else []
        return paths

    def find(self, importer: str, module: str, level: int = 0) -> list[str]:
        """The files of the tree that an import may mean."""
        stem = module.replace(".", "/")
        if level:
            stem = posixpath.normpath(posixpath.join(posixpath.dirname(importer), "../" * (level - 1), stem))
        endings = tuple(posixpath.normpath(each) for each in (f"{stem}.py", f"{stem}/__init__.py"))
        found = []
        for path in self._by_name.get(posixpath.basename(stem).strip("."), ()):
            for ending in endings:
                above = path.removesuffix(ending)
                is_top = f"{above}__init__.py" not in self._by_name.get(
                    module_name(f"{above}__init__.py"), ()
                )
                # A file beside a script can be imported by its bare name.
                is_beside = (
                    above == posixpath.dirname(importer) + "/" and module not in sys.stdlib_module_names
                )
                if path == ending or (not level and above.endswith("/") and (is_top or is_beside)):
                    found.append(path)
        return found

    def sources(self, importer: str, statement: Import, alias: ast.alias) -> list[str]:
        """The files that one name of an import is taken from, or is."""
        if isinstance(statement, ast.Import):
            return self.find(importer, alias.name)
        module, level = statement.module or "", statement.level
        below = self.find(importer, f"{module}.{alias.name}".lstrip("."), level)
        return below or self.find(importer, module, level)

    def holders(self, path: str, name: str) -> dict[tuple[str, str], bool]:
        """Each file and name that a global goes by, with whether the import might mean another file."""
        holders = {(path, name): False}
        pending = list(holders)
        for source, known_as in pending:
            for importer in {*self.draft.having(known_as), *self.draft.having(module_name(source))}:
                file = self.file(importer)
                for statement in mentions_in(file).imports if file else ():
                    for alias in statement.names if isinstance(statement, ast.ImportFrom) else ():
                        if alias.name in (known_as, "*") and source in (
                            found := self.sources(importer, statement, alias)
                        ):
                            key = (importer, alias.asname or known_as)
                            pending += [] if key in holders else [key]
                            holders[key] = holders.get(key, False) or len(found) > 1
        return holders

    def module_aliases(self, found: Mentions, modules: set[str]) -> set[str]:
        """The names that these modules have in a file."""
        aliases = (alias for statement in found.imports for alias in statement.names)
        return modules | {a.asname for a in aliases if a.asname and a.name.rpartition(".")[2] in modules}

    def loading_acts(self, importer: str, statement: Import, alias: ast.alias) -> bool:
        """Whether an import may register or change something, so that it has to stay."""
        paths = self.sources(importer, statement, alias)
        if not paths:
            module = alias.name if isinstance(statement, ast.Import) else statement.module or ""
            return module.partition(".")[0] in _ACTIVE_MODULES or bool(getattr(statement, "level", 0))
        for path in list(paths):
            while (path := posixpath.dirname(path)) and not importer.startswith(path + "/"):
                package = f"{path}/__init__.py"
                paths += [package] if package in self._by_name.get(module_name(package), ()) else []
        return any(map(self.has_effects, paths))

    def has_effects(self, path: str) -> bool:
        if path not in self._effects:
            known = set(self._effects)
            self._effects[path] = False  # It ends a cycle of imports.
            file = self.file(path)
            if not file or any(self.acts(path, each) for each in file.parsed.tree.body):
                # What was judged meanwhile assumed that this file does nothing.
                self._effects = {p: acts for p, acts in self._effects.items() if acts or p in known}
                self._effects[path] = True
        return self._effects[path]

    def acts(self, path: str, node: ast.stmt) -> bool:
        """Whether running a statement may do more than give a name a value."""
        if isinstance(node, Import):
            return any(self.loading_acts(path, node, alias) for alias in node.names)
        if isinstance(node, Function):
            defaults = filter(None, [*node.args.defaults, *node.args.kw_defaults])
            return bool(self.registrar(node)) or not all(map(is_pure, defaults))
        if isinstance(node, ast.ClassDef):
            return bool(self.registrar(node)) or any(self.acts(path, each) for each in node.body)
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            return not all(isinstance(each, ast.Name) for each in targets) or not is_pure(node.value)
        if isinstance(node, ast.If) and re.match(
            r"__name__ ==|(\w+\.)?TYPE_CHECKING$", ast.unparse(node.test)
        ):
            return any(self.acts(path, each) for each in node.orelse)
        return not (isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and is_pure(node.value)))

    def registrar(self, node: Function | ast.ClassDef, depth: int = 0) -> str:
        """The decorator, base or metaclass that may hand a definition to other code. Empty if none can."""
        for decorator in node.decorator_list:
            is_factory = isinstance(decorator, ast.Call)
            name = last_name(decorator.func if isinstance(decorator, ast.Call) else decorator) or ""
            own = self._definitions(name)
            is_inert = all(_only_wraps(each, is_factory) for each in own)
            if not (is_inert if own else _INERT_DECORATOR.fullmatch(name)):
                return f"@{name}"
        for base in (
            [*node.bases, *(k.value for k in node.keywords)] if isinstance(node, ast.ClassDef) else ()
        ):
            name = last_name(base.value if isinstance(base, ast.Subscript) else base) or ""
            own = [each for each in self._definitions(name) if each is not node]
            is_plain = all(self._is_plain_base(each, depth) for each in own)
            if not (is_plain if own else _INERT_BASE.fullmatch(name) or isinstance(base, ast.Constant)):
                return name or ast.unparse(base)
        return ""

    def _is_plain_base(self, node: Function | ast.ClassDef, depth: int) -> bool:
        has_hook = any(getattr(each, "name", "") == "__init_subclass__" for each in node.body)
        is_listed = bool(self.draft.having("__subclasses__"))
        return not (has_hook or is_listed or depth > 8 or self.registrar(node, depth + 1))

    def _definitions(self, name: str) -> list[Function | ast.ClassDef]:
        files = (self.file(path) for path, found in self.having(name) if name in found.defined)
        nodes = (node for file in files if file for node in ast.walk(file.parsed.tree))
        return [node for node in nodes if isinstance(node, Function | ast.ClassDef) and node.name == name]


def is_pure(value: ast.expr | None) -> bool:
    calls = (each for each in ast.walk(value) if isinstance(each, ast.Call)) if value else ()
    return all(_PURE_CALL.fullmatch(ast.unparse(each.func)) for each in calls)


def _only_wraps(decorator: ast.stmt, is_factory: bool) -> bool:
    """Whether a decorator does nothing but define a wrapper and return it."""
    return isinstance(decorator, Function) and all(
        (not is_factory or _only_wraps(each, False))
        if isinstance(each, Function)
        else isinstance(each, ast.Return | ast.Expr) and is_pure(each.value)
        for each in decorator.body
    )


def named_as_text(modules: Modules, word: str, going: Going) -> Iterator[Obstacle]:
    for path in modules.draft.having(word):
        if file := modules.file(path):
            lines = [line for line, _ in mentions_in(file).strings.get(word, ())]
        else:
            lines = lines_with(word, modules.draft.open(path).text)
        for line in (each for each in lines if not going.holds(path, each)):
            yield Obstacle(f"{path}:{line} may refer to it by name", is_doubt=True)


def importers(modules: Modules, home: str, going: Going) -> Iterator[Obstacle]:
    """What still refers to a file."""
    stem = module_name(home)
    for path, found in modules.having(stem):
        for statement in found.imports:
            is_importer = any(home in modules.sources(path, statement, each) for each in statement.names)
            if is_importer and not going.holds(path, statement.lineno):
                yield Obstacle(f"{path}:{statement.lineno} imports it")
    yield from named_as_text(modules, stem, going)
