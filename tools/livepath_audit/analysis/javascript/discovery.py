"""Where JavaScript programs start: manifests, commands, pages, frameworks' files, and a library's API."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from livepath_audit.analysis.javascript.commands import folders_named, started_by
from livepath_audit.analysis.javascript.models import all_models
from livepath_audit.analysis.javascript.modules import SUFFIX, Resolver, glob_pattern
from livepath_audit.errors import SourceError
from livepath_audit.project.manifests import is_launcher
from livepath_audit.project.manifests.npm import Package
from livepath_audit.project.paths import joined, parents
from livepath_audit.project.roles import Role
from livepath_audit.project.tables import table_at
from livepath_audit.syntax.javascript.grammar import PAGES, bare
from livepath_audit.syntax.registry import JAVASCRIPT, language_of

# A host that is given a program's file may call these.
_OF_ANY_PROGRAM = ("default", "handler", "activate", "deactivate")
_RUNS_ITSELF = re.compile(
    r"(?m)\A#!|\brequire\.main\b|\bimport\.meta\.main\b|!module\.parent\b|process\.argv\[1\]"
    r"|^(?:await |void )?(?:main|run|start\w*|bootstrap|serve|cli|\w[\w.()]*\.listen|program\.parse\w*)\("
)
_EXPORTS = re.compile(r"(?m)^\s*export\b|\bexports\b")
_STATEMENT = re.compile(r"(?m)^(?:await |void )?(?!if\b|for\b|function\b|import\b)[\w$.]*\(")
_TOOL_SETTINGS = re.compile(
    r"(?i)[\w.-]*(?:[.-]conf(?:ig)?|\.workspace)(?:\.\w+)*\.[cm]?[jt]s|sidebars\.\w+|webpack\..*"
)
_BUNDLER_SETTINGS = re.compile(
    r"(?i)webpack|rollup|rolldown|vite\b|tsup|tsdown|esbuild|build|rspack|forge|ecosystem|pm2|gulp|^next\."
)
_DEPLOYMENT = re.compile(
    r"(?:^|/)(?:(?:wrangler|serverless|template|action|vercel|netlify|now|manifest|angular|project|nodemon|pm2|ecosystem"
    r"|function|ormconfig|firebase|deno|plugin)\.(?:toml|jsonc?|ya?ml))$"
)
_QUOTED_SOURCE = re.compile(r"""["'`(]([^\s"'`()<>]*\.[cm]?[jt]sx?)(?:[?#][^\s"'`]*)?["'`)]""")
_OTHER_SETTINGS = re.compile(
    r"(?i)^(?!.*(?:[jt]sconfig|package|lock|lint|knip|biome|cover|\.agents/|audit|baseline)).*\.(?:json|ya?ml)$"
)
_FOR_TESTS = re.compile(r"(?i)(?<!la)test|(?<!dis)(?<!re)cover|bench|e2e|example")
_LOADED_FOR_TESTS = re.compile(
    r"""\b(?:setupFiles\w*|global(?:Setup|Teardown)|reporters?|testEnvironment|moduleNameMapper|transform"""
    r"""|snapshotSerializers)["']?\s*:\s*(\[[^]]*\]|\{[^}]*\}|.*)"""
)
_MOST_SETTINGS = 20_000
_SERVED = re.compile(r"(?:^|/)(?:static|public|wwwroot)/")
_NAMED_ELSEWHERE = "a file of this name is named outside JavaScript"


class Start(NamedTuple):
    path: str
    kind: str
    # The exports that are used from outside. None stands for all of them.
    exports: tuple[str, ...] | None = _OF_ANY_PROGRAM
    doubt: str = ""


def is_program(code: str) -> bool:
    """Whether a file does its work when it is loaded, and not through what it exports."""
    return bool(_RUNS_ITSELF.search(code)) or not _EXPORTS.search(code)


class Discovery:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver, self._project = resolver, resolver.project
        self._packages = [
            each for each in resolver.packages.values() if self._is_shipped(joined(each.folder, "_"))
        ]
        self._files = set(self._project.files)
        # Files that configure a tool, and those that only a test script starts.
        self.support = [p for p in resolver.sources if _is_tool_settings(p, resolver) and self._is_shipped(p)]
        self.for_tests = list(filter(self._is_shipped, self._test_helpers()))

    def _is_shipped(self, path: str) -> bool:
        return self._project.role(path) is Role.PRODUCTION and not re.search(
            r"(?:^|/)(?:fixtures?|testdata)/", path
        )

    def _text(self, path: str) -> str:
        with suppress(SourceError):
            return self._project.read_text(path)
        return ""

    @cached_property
    def starts(self) -> list[Start]:
        found = [*self._from_files(), *(start for each in self._packages for start in self._declared(each))]
        found += (
            Start(p, "script") for p, code in self._resolver.sources.items() if self._is_script(p, code)
        )
        programs = {each.path for each in found}
        return found + [start for each in self._packages for start in self._main(each, programs)]

    def _is_script(self, path: str, code: str) -> bool:
        is_marked = code.startswith("#!") or re.search(r"\brequire\.main\s*==|\bimport\.meta\.main\b", code)
        return bool(is_marked) and self._is_shipped(path) and path not in self.support

    def _located(self, word: str, *folders: str) -> str | None:
        """The source, or the Node script without a suffix, that a word of a command names."""
        word = re.sub(r"^(?:\$\{?\w+\}?|/(?:usr/src/|home/\w+/|opt/|srv/)?app)/", "", word)
        for path in (joined(folder, word) for folder in folders):
            if (
                path in self._files
                and "." not in posixpath.basename(path)
                and "node" in self._text(path)[:80]
            ):
                return path
            if found := self._resolver.file(path):
                return found
        return None

    def _started(self, word: str, command: str, *folders: str) -> str | None:
        """A command may run in a folder that it names, or on a file that a Dockerfile has moved."""
        named = folders_named(command)
        inner = [joined(base, each) for each in named for base in (folders[0], "")]
        moved = [posixpath.dirname(each) for each in inner if each.endswith(f"/{posixpath.basename(word)}")]
        return self._located(word, *([*inner, *folders] if "cd " in command else [*folders, *inner]), *moved)

    def _test_helpers(self) -> Iterator[str]:
        """The files that a test runner's settings name for it to load."""
        manifests = (
            p for p in self._project.files if re.search(r"(?:^|/)(?:package\.json|\.mocharc\.\w+)$", p)
        )
        for path in (*self.support, *manifests):
            for value in _LOADED_FOR_TESTS.findall(self._text(path)):
                words = re.findall(r"""["'`](?:<rootDir>/)?([\w.-]+[./][\w./-]+)["'`]""", value)
                yield from filter(None, (self._located(each, posixpath.dirname(path)) for each in words))

    def _declared(self, package: Package) -> Iterator[Start]:
        yield from (
            Start(found, "bin") for each in package.paths("bin") if (found := self._located(each, ""))
        )
        seeds = table_at(package.manifest, "prisma")
        for name, command in (*package.scripts.items(), ("seed", str(seeds.get("seed", "")))):
            for word, runs in started_by(command, has_code=True):
                if (path := self._started(word, command, package.folder)) is None or path in self.support:
                    continue
                if _FOR_TESTS.search(name) or not self._is_shipped(path):
                    self.for_tests += [path] if self._is_shipped(path) else []
                else:
                    kind = (
                        "bundle"
                        if re.search(r"build|bundle|compile", name)
                        and not re.match(r"(?:\w+-)?node|tsx", command)
                        else "script"
                    )
                    yield Start(path, kind, _OF_ANY_PROGRAM if runs else None)
        dependencies = package.dependencies
        for model in (each for each in all_models() if each.files and any(map(each.describes, dependencies))):
            wanted = re.compile(
                "|".join(glob_pattern(joined(package.folder, each)).pattern for each in model.files)
            )
            for path in filter(wanted.fullmatch, self._resolver.sources):
                if not re.search(r"\.(?:test|spec|stories)\.|__(?:tests|mocks)__", path):
                    yield Start(path, "framework", None if model.exports is None else tuple(model.exports))

    def entries(self, package: Package) -> list[str]:
        """The files through which others use a package."""
        named = package.paths("exports", "main", "module", "browser", "source", "svelte")
        found = [
            p
            for each in named
            for p in (self._resolver.matching("", each) if "*" in each else [self._resolver.file(each)])
        ]
        usual = (
            self._resolver.file(joined(package.folder, each))
            for each in ("index", "src/index", "src/main", "server")
        )
        shipped = [each for each in found if each and self._is_shipped(each)]
        return list(dict.fromkeys(shipped)) or list(filter(None, usual))[:1]

    def _main(self, package: Package, programs: set[str]) -> Iterator[Start]:
        """A package's main file is a program, an API, or neither where only its own workspace uses it."""
        manifest, sources = package.manifest, self._resolver.sources
        is_offered = bool(
            {"exports", "types", "typings", "module", "files", "publishConfig"} & manifest.keys()
        )
        is_published = is_offered and not manifest.get("private")
        has_program = any(self._resolver.package_of(each) is package for each in programs)
        is_application = has_program and (manifest.get("private") or "start" in package.scripts)
        is_internal = any(
            package in self._resolver.linked(e).values() for e in self._packages if e is not package
        )
        if is_internal and not (is_published and {"description", "publishConfig", "files"} & manifest.keys()):
            return
        is_declared = bool({"main", "exports", "module"} & manifest.keys())
        for path in self.entries(package) if is_declared or not has_program else ():
            if is_program(sources[path]) and not is_published:
                yield Start(path, "main")
            elif (is_published and not sources[path].startswith("#!")) or not (
                path in programs or is_application
            ):
                yield Start(path, "api", None)
            else:
                yield Start(path, "main")

    def _from_files(self) -> Iterator[Start]:
        for path in [*self._project.files, *self._project.ci_files()]:
            folder, home = posixpath.dirname(path), self._resolver.home_of(path)
            if not self._is_shipped(joined(folder, "_")) or path.endswith("package.json"):
                continue
            if path.lower().endswith(PAGES):
                yield from self._page(path)
            elif _DEPLOYMENT.search(path):
                yield from self._deployed(path)
            elif path in self.support and _BUNDLER_SETTINGS.search(posixpath.basename(path)):
                code = re.sub(
                    r"(?m)^import .*|require\([^)]*\)|\b(?:alias|test|output|exclude)\s*:\s*[{\[][^}\]]*",
                    "",
                    self._text(path),
                )
                words = re.findall(r"""["'`]((?:[\w.-]+/)+[\w.-]+|[\w-]+\.[jt]sx?)["'`]""", code)
                globs = re.findall(r"""\b(?:entry\w*|input)\s*:\s*\[?\s*["']([\w./]+/\*\.\w+)["']""", code)
                paths = [self._located(each, folder, joined(folder, "src"), home) for each in words]
                paths += (each for glob in globs for each in self._resolver.matching(path, glob))
                yield from (
                    Start(p, "bundle")
                    for p in paths
                    if p and self._is_shipped(p) and p not in (*self.support, *self.for_tests)
                )
            elif is_launcher(path) and path not in self._resolver.units and ".agents/" not in path:
                folders = (folder, home, *(each.folder for each in self._packages))
                commands = self._text(path)
                for word, runs in started_by(commands, has_code=path.endswith(("ml", ".sh"))):
                    if (
                        (found := self._started(word, commands, *folders))
                        and self._is_shipped(found)
                        and found not in self.support
                    ):
                        yield Start(found, "script", _OF_ANY_PROGRAM if runs else None)

    def _page(self, path: str) -> Iterator[Start]:
        code = re.sub(r"(?s)<!--.*?-->", "", self._text(path))
        folder, home = posixpath.dirname(path), self._resolver.home_of(path)
        if path.endswith(".mdx"):
            for specifier in re.findall(r"""(?m)^import\b[^"']*["']([^"']+)""", code):
                yield from (Start(each, "page", None) for each in self._resolver.imported(folder, specifier))
            return
        yield Start(path, "page", ())
        for url in _QUOTED_SOURCE.findall(code) + re.findall(r"<script[^>]*\ssrc=([\w./-]+)", code):
            if not re.match(r"(?:https?:)?//", url):
                nearby = self._located(url.lstrip("/"), folder, home, joined(home, "public"))
                yield from (
                    Start(each, "page", ())
                    for each in ([nearby] if nearby else self._resolver.ending_with(url))
                )

    def _deployed(self, path: str) -> Iterator[Start]:
        """The settings of a host name files, or handlers in the form `src/jobs.run`."""
        folder = posixpath.dirname(path)
        for key, word in re.findall(
            r"""(?=(\w+)["']?\s*[:=]\s*\[?\s*["']?([\w./*{},-]*[./][\w./*{},-]+))""", self._text(path)
        ):
            stem, _, name = word.rpartition(".")
            if (
                key.lower() == "handler"
                and not SUFFIX.search(word)
                and (found := self._located(stem, folder, joined(folder, "src")))
            ):
                yield Start(found, "handler", (name,))
        for word in re.findall(r"[\w./*-]+(?:\.[cm]?[jt]sx?|\{[.,a-z]+\})(?![\w.])", self._text(path)):
            paths = (
                self._resolver.matching(path, word)
                if "*" in word
                else [self._located(word.lstrip("/"), folder, "")]
            )
            is_glob_of_sources = "*" in word and not re.search(r"entit|migrat|api|function", word)
            yield from (
                Start(p, "deployment", None)
                for p in paths
                if p and self._is_shipped(p) and not is_glob_of_sources
            )

    def named_elsewhere(self, unloaded: list[str]) -> Iterator[Start]:
        """The scripts that code in another language names, and those in a folder that is served."""
        loose = {path for path in unloaded if self._resolver.package_of(path) is None or _SERVED.search(path)}
        others = [
            p for p in self._project.files if language_of(p) not in (None, JAVASCRIPT) and self._is_shipped(p)
        ]
        # The nearest files are read first, so that an edit to a far one need not link this language again.
        around = {folder for path in loose for folder in parents(path)}
        for path in sorted(others, key=lambda each: -len(around.intersection(parents(each)))):
            for word in _QUOTED_SOURCE.findall(self._text(path)) if loose else ():
                found = self._resolver.ending_with(word)
                yield from (
                    Start(p, "asset", doubt=_NAMED_ELSEWHERE * (len(found) > 1)) for p in found if p in loose
                )
                loose.difference_update(found)
        yield from (
            Start(p, "asset", None, "its folder is served as it is")
            for p in sorted(loose)
            if _SERVED.search(p)
        )

    def named_by_tools(self, unloaded: list[str]) -> list[str]:
        """The files that the settings of some other tool name, such as the plug-ins of a code generator."""
        found = []
        for path in filter(_OTHER_SETTINGS.search, self._project.files if unloaded else ()):
            words = _QUOTED_SOURCE.findall(self._text(path)[:_MOST_SETTINGS])
            found += [joined(posixpath.dirname(path), each) for each in words]
        return [path for path in found if path in unloaded]

    def unclaimed_programs(self, unloaded: list[str], has_roots: bool) -> Iterator[Start]:
        """Scripts that nothing names: in a folder of scripts, or anywhere if nothing else is a root."""
        for path in unloaded:
            code, name = self._resolver.sources[path], posixpath.basename(path)
            is_chore = any(
                posixpath.basename(each) in ("scripts", "script", "bin", "tools")
                for each in parents(path)[:2]
            )
            is_main = (
                re.match(r"(?:main|index|app|server|cli)\.", name) and self._resolver.package_of(path) is None
            )
            if (is_chore or is_main or not has_roots) and is_program(code) and _STATEMENT.search(bare(code)):
                yield Start(path, "script")


def _is_tool_settings(path: str, resolver: Resolver) -> bool:
    folder, name = posixpath.split(path)
    is_beside_manifest = folder in resolver.packages or not folder
    return (
        is_beside_manifest
        and bool(_TOOL_SETTINGS.fullmatch(name))
        and not name.startswith(("app.", "sentry."))
    )
