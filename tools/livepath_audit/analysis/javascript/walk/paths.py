"""Imports, and the paths by which code names other files: workers, plug-in folders and globs."""

import posixpath
import re
from functools import cached_property, partial

from livepath_audit.analysis.facts import UNKNOWN, Stage
from livepath_audit.analysis.javascript.commands import started_by
from livepath_audit.analysis.javascript.flow.values import ANYTHING, At, Function, Level, Ref, Value, fixed
from livepath_audit.analysis.javascript.models import Model, all_models
from livepath_audit.analysis.javascript.walk.state import Module, State
from livepath_audit.project.paths import is_within, joined
from livepath_audit.project.roles import Role
from livepath_audit.syntax.javascript.grammar import arguments_of, string_of, unwrapped
from livepath_audit.syntax.javascript.names import member_key
from livepath_audit.syntax.native.nodes import Syntax, field, first_part, parts, text

NAMES_A_SOURCE = re.compile(r"[^\s:]*[\w*](?:\.[cm]?[jt]sx?|\.vue|\.svelte|\.?\{[.a-z,]*[jt]s[.a-z,]*\})")
RUNS_A_SOURCE = re.compile(r"(?:npx )?(?:node|tsx|ts-node|bun|deno) ")
MAKES_A_PATH = frozenset({"join", "resolve", "URL", "glob", "globEager", "context", "commandDir"})
_COMPUTED_IMPORT = "a computed import may load it"
_NAMED_BY_PATH = "a path names its file"
_OWN_FOLDER = re.compile(
    r"_*dirname|import\.meta\.(?:dirname|dir)|(?:\w+\.)?dirname\(.*(?:import\.meta|filename).*"
)
# A script for building or releasing names folders in order to copy them.
_CHORE = re.compile(r"(?:^|/)(?:scripts?|tools)/[^/]+$")
_MOST_STEPS = 6


class Paths(State):
    def modules_for(self, specifier: str, at: At) -> list[Module]:
        """Load what an import means."""
        paths = self.program.resolver.imported(posixpath.dirname(self.file.path), specifier)
        return [self._load(path, at, "") for path in paths]

    def _load(self, path: str, at: At, doubt: str) -> Module:
        module = self.program.module(path)
        self.program.edge(at, module.node, doubt)
        return module

    def required(self, specifier: str, at: At) -> Value:
        modules = self.modules_for(specifier, at)
        if "?" in specifier:  # A bundler runs it as a worker, and gives a class that starts it.
            return ANYTHING
        values = [each.value for each in modules] or [self.program.package(specifier)]
        return values[0] if len(values) == 1 else self.program.union(values, UNKNOWN)

    def imported(self, argument: Syntax | None, at: At) -> Value:
        """The value of `require(...)` or `import(...)`."""
        pattern = self.pattern_of(argument)
        if "*" not in pattern and (string_of(argument) is not None or self.modules_for(pattern, at)):
            return self.required(pattern, at)
        paths = self._files_like(pattern) or (self._in_named_folders() if "*" in pattern else [])
        shipped = [p for p in paths if self.file.is_test or self.graph.project.role(p) is not Role.TEST]
        values = [self._load(path, at, _COMPUTED_IMPORT).value for path in shipped]
        # A relative path stays in the tree, though without a suffix it may mean a file of data.
        folder = joined(posixpath.dirname(self.file.path), posixpath.dirname(pattern.partition("*")[0]))
        is_code = NAMES_A_SOURCE.fullmatch(pattern) or folder not in self.program.resolver.data_folders
        is_own = values and pattern.startswith(".") and is_code
        return self.program.union(values if is_own else [ANYTHING, *values], UNKNOWN)

    def load_by_name(self, names: Syntax) -> None:
        """Load the modules that AMD's `define` lists. Their values go through its loader."""
        for name in filter(None, map(string_of, parts(names))):
            for path in self.program.resolver.ending_with(name):
                self._load(path, self.at(names), _NAMED_BY_PATH)

    def pattern_of(self, node: Syntax | None, steps: int = 0) -> str:
        """A path as a glob, from the file's own folder if it starts with a dot."""
        if (node := unwrapped(node)) is None or steps > _MOST_STEPS:
            return "*"
        if (content := string_of(node)) is not None:
            return content
        code = text(node)
        if _OWN_FOLDER.fullmatch(code):
            return "."
        if node.type == "template_string" or text(field(node, "operator")) == "+":
            pieces = (
                text(each) if each.type == "string_fragment" else self.pattern_of(_inner(each), steps + 1)
                for each in parts(node)
            )
            return "".join(pieces)
        if node.type == "identifier":
            return self.pattern_of(binding.syntax, steps + 1) if (binding := self.scope.get(code)) else "*"
        if node.type == "member_expression" and text(field(node, "property")) in ("href", "pathname"):
            return self.pattern_of(field(node, "object"), steps + 1)
        callee = field(node, "function") or field(node, "constructor")
        name, given = text(field(callee, "property") or callee), arguments_of(node)
        if name in ("join", "resolve") and given:
            return "/".join(self.pattern_of(each, steps + 1) for each in given)
        is_same = name in MAKES_A_PATH or name in ("fileURLToPath", "pathToFileURL", "normalize")
        return self.pattern_of(given[0], steps + 1) if is_same and given else "*"

    def _files_like(self, pattern: str) -> list[str]:
        """A computed start, such as a root folder, is taken for the file's folder or for its package."""
        resolver, is_rooted = self.program.resolver, not pattern.startswith("*/")
        pattern = (
            re.sub(r"^(?:file://)?(?:\*+/)*(?=.)", "", pattern) if not pattern.startswith("**/") else pattern
        )
        is_vague = not re.search(r"\w", re.sub(r"\.\w+$|\{.*\}", "", pattern))
        if (is_vague and not (is_rooted and pattern.startswith("."))) or len(pattern) > 300:
            return []
        if re.search(r"[*{]", pattern):
            return resolver.matching(self.file.path, pattern)
        folders = (posixpath.dirname(self.file.path), resolver.home_of(self.file.path))
        return list(filter(None, (resolver.file(joined(each, pattern.lstrip("/"))) for each in folders)))[:1]

    def _in_folder(self, pattern: str) -> list[str]:
        """The files of a folder that a path names. One around this file is more probably a base for paths."""
        resolver, own = self.program.resolver, self.file.path
        for base in (posixpath.dirname(own), resolver.home_of(own)):
            folder = joined(base, re.sub(r"^\*?/", "", pattern))
            holds_package = any(is_within(each, folder) for each in resolver.packages)
            is_whole = holds_package or posixpath.basename(folder) in ("src", "lib")
            if folder in resolver.folders and not (is_within(own, folder) or is_whole):
                return [path for path in resolver.sources if is_within(path, folder)]
        return []

    def _in_named_folders(self) -> list[str]:
        """For an import that says nothing of its path: the folders that the file names or lists."""
        code = self.file.code
        names = dict.fromkeys(re.findall(r"""["'`]((?:\.{0,2}/)*[\w-]+(?:/[\w-]+)*)/?["'`]""", code))
        imports = set(re.findall(r"""(?:from|require\(|import\(?)\s*["']([^"']+)""", code))
        found = [path for name in names if name not in imports for path in self._in_folder(name)]
        lists_own = re.search(r"readdir\w*\(\s*(?:__dirname|import\.meta\.dirname)\s*[,)]", code)
        return found + (self.program.resolver.matching(self.file.path, "./*") if lists_own else [])

    def note_path(self, syntax: Syntax, may_be_folder: bool = False) -> None:
        """Outside code that is given a path may load the files there, and use all that they export."""
        pattern, at = self.pattern_of(syntax), self.at(syntax)
        if NAMES_A_SOURCE.fullmatch(pattern):
            paths = self._files_like(pattern)
            if not paths and pattern.startswith("/") and "*" not in pattern:  # It is a URL.
                paths = self.program.resolver.ending_with(pattern)
        else:
            paths = (
                self._in_folder(pattern.removesuffix("/**/*").removesuffix("/*"))
                if may_be_folder and not _CHORE.search(self.file.path)
                else []
            )
        if may_be_folder and not paths and re.fullmatch(r"\.\.?/[^*]*[\w-]", pattern):  # It has no suffix.
            paths = [each for each in self._files_like(pattern) if "/index." not in f"/{each}"]
        # A test may start one program. The globs in a tool's settings only say what it checks.
        is_shipped = self.graph.stage is Stage.PRODUCTION
        for path in paths if is_shipped or (len(paths) == 1 and "*" not in pattern) else ():
            if self.graph.project.role(path) is not Role.TEST or self.file.is_test:
                is_sure = self._loader or (is_shipped and len(paths) == 1)
                module = self._load(path, at, "" if is_sure else _NAMED_BY_PATH)
                if self._loader:
                    self.program.watch(module.value, partial(self._use_exports, self._loader, at))
                elif is_shipped:
                    self.program.escape(module.value, at, Level.GIVEN, _NAMED_BY_PATH)

    def note_command(self, command: Syntax) -> None:
        """A string such as `node jobs/clean.js` may be given to a shell."""
        for each in started_by(self.pattern_of(command)):
            for path in self._files_like(each.path) if "*" not in each.path.lstrip("*") else ():
                self._load(path, self.at(command), _NAMED_BY_PATH)

    @cached_property
    def _loader(self) -> Model | None:
        """The model of an imported package that loads the folders which it is given."""
        loaders = (each for each in all_models() if each.loads_folders)
        return next((each for each in loaders if any(name in self.file.code for name in each.packages)), None)

    def _use_exports(self, loader: Model, at: At, exports: Ref) -> None:
        whole = fixed(exports.thing, exports.need)
        is_function = isinstance(exports.thing, Function)
        for value in (
            [whole] if is_function else [self.program.load(whole, name, at) for name in loader.exports or ()]
        ):
            self.program.escape(value, at, Level.GIVEN)


def names_a_folder(string: Syntax) -> bool:
    """Whether it is a relative path, kept under a name such as `directory` or `pluginsPath`."""
    if not (string.parent and (string.text or b"")[1:3] == b"./"):
        return False
    return bool(re.search(r"(?i)(?:dir(?:ectory)?|folder|path)$", text(member_key(string.parent))))


def _inner(piece: Syntax) -> Syntax | None:
    return first_part(piece) if piece.type == "template_substitution" else piece
