"""Which file an import, a path in a manifest or a computed path means."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from typing import Any

from livepath_audit.project.manifests.npm import Package, read_compiler_options, read_packages, strings_in
from livepath_audit.project.paths import is_within, joined, parents
from livepath_audit.project.tables import table_at
from livepath_audit.project.tree import Project
from livepath_audit.syntax.javascript.grammar import COMPONENTS

# In the order in which they are tried: a source before what was compiled from it.
_SUFFIXES = (".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".mjs", ".cjs", *COMPONENTS)
SUFFIX = re.compile(r"(?:\.d)?\.[cm]?[jt]sx?$")
_DECLARATION = re.compile(r"\.d(?:\.\w+)?\.[cm]?ts$")
_BUILT = re.compile(
    r"(?:^|/)(?:\.?(?:dist|build|out(?:put)?|lib|compiled)(?:-\w+)?)(?:/(?:esm?|[cm]js|commonjs|types))?(?=/)"
)
_PLATFORMS = ("ios", "android", "native", "web")
_SERVED = re.compile(r"(?:^|/)(?:static|public|assets|vendor|wwwroot)/")
_HOLDS_ALIASES = re.compile(r"(?:^|/)(?:[\w.-]*\.config|webpack|\.babelrc)[\w.-]*$")
_ALIAS = re.compile(
    r"""(?:find:\s*["']([^"']+)["'],\s*replacement|["']?((?<![\w@~$#/-])[\w@~$#/-]+)["']?)\s*:\s*"""
    r"""(?:(?:new )?[\w.]+\((?:[\w.()]+,\s*)?\s*)*["']([\w./-]+)["']"""
)
_LONGEST_WRITTEN_LINE, _LONGEST_ALIASES = 500, 2000


def glob_pattern(glob: str, star: str = "[^/]*") -> re.Pattern[str]:
    """For a glob with `**` and `{a,b}`."""
    signs = {"**/": "(?:.*/)?", "**": ".*", "*": star, "{": "(?:", "}": ")", ",": "|"}
    has_choices = glob.count("{") == glob.count("}") > 0 and not re.search(r"\{[^}]*\{|^[^{]*\}", glob)
    tokens = re.findall(r"\*\*/|\*+|.", re.sub(r"\*{3,}", "**", glob))
    return re.compile(
        "".join(
            signs[each] if each in signs and (has_choices or "*" in each) else re.escape(each)
            for each in tokens
        )
    )


class Resolver:
    def __init__(self, project: Project, units: Mapping[str, str], skipped: list[tuple[str, str]]) -> None:
        self.project, self.units = project, units
        self.packages = read_packages(project, skipped)
        self._options = read_compiler_options(project, self.packages, skipped)
        self._named = {each.name: each for each in reversed(self.packages.values()) if each.name}
        # The files that are audited. Declarations, bundles and compiled copies hold no code of their own.
        self.sources = {
            p: code for p, code in units.items() if not (_DECLARATION.search(p) or self._is_built(p))
        }
        # The output folders that lie outside the folder which is compiled into them.
        self._built_elsewhere = {
            out: home
            for home, each in self._options.items()
            for out in each.outputs
            if not is_within(out, home)
        }
        self.folders = {folder for path in self.sources for folder in parents(path)}
        self.imported, self.home_of = cache(self._imported), cache(self._home_of)
        self.linked = cache(self._linked)

    def _is_built(self, path: str) -> bool:
        code = self.units[path]
        if not path.endswith("js"):
            return False
        if path.endswith((".min.js", "-min.js")) or len(code) > _LONGEST_WRITTEN_LINE * (
            code.count("\n") + 40
        ):
            return True
        if _SERVED.search(path) and re.match(r"(?s)\s*/\*(?:!|.{0,300}(?:@license|\(c\)))", code):
            return True
        outputs = (
            each
            for folder in parents(path)
            if folder in self._options
            for each in self._options[folder].outputs
        )
        is_output = any(each not in self._options and is_within(path, each) for each in outputs) or any(
            posixpath.basename(each) == "dist" and joined(each, "../src") in self._all_folders
            for each in parents(path)
        )
        return is_output or f"{path[:-2]}ts" in self.units

    @cached_property
    def _all_folders(self) -> set[str]:
        return {folder for path in self.units for folder in parents(path)}

    @cached_property
    def data_folders(self) -> set[str]:
        return {folder for path in self.project.files if path.endswith(".json") for folder in parents(path)}

    @cached_property
    def _aliases(self) -> dict[str, dict[str, str]]:
        """By folder, the aliases that a bundler's settings or `_moduleAliases` spell out."""
        found: dict[str, dict[str, str]] = defaultdict(dict)
        listed = [
            (f, *e)
            for f, each in self.packages.items()
            for e in table_at(each.manifest, "_moduleAliases").items()
        ]
        for path in filter(_HOLDS_ALIASES.search, self.sources):
            for block in re.split(r"\balias\s*:", self.sources[path])[1:]:
                pairs = _ALIAS.findall(block[:_LONGEST_ALIASES])
                listed += [(self.home_of(path), first or second, target) for first, second, target in pairs]
        for folder, name, target in listed:
            name, target = name.rstrip("/$"), joined(folder, str(target).lstrip("/"))
            found[folder] = {name: target, f"{name}/*": f"{target}/*"} | found[folder]
        return dict(found)

    def package_of(self, path: str) -> Package | None:
        """A manifest that only sets the type of a folder's modules makes no package."""
        found = [self.packages[each] for each in parents(path) if each in self.packages]
        return next((each for each in found if each.manifest.keys() - {"type"}), found[-1] if found else None)

    def _linked(self, user: Package) -> dict[str, Package]:
        """The packages of the tree that it depends on, by the names under which it imports them."""
        found = {}
        for name, version in user.dependencies.items():
            scheme, _, rest = str(version).partition(":")
            is_path = scheme in ("file", "link", "portal") or rest.startswith(".")
            other = (
                self.packages.get(joined(user.folder, rest))
                if is_path
                else self._named.get(rest.rpartition("@")[0])
            )
            if member := other or self._named.get(name):
                found[name] = member
        return found

    def _home_of(self, path: str) -> str:
        return package.folder if (package := self.package_of(path)) else ""

    def file(self, path: str) -> str | None:
        """The source that a path means, be it written with any suffix or none, or as the built file."""
        found = next(filter(None, map(self._exactly, (path, *self._unbuilt(path)))), None)
        if found is None and SUFFIX.search(path) and re.search(r"(?:^|/)(?:dist|build|out)/", path):
            # A bundler may put an entry from any folder at the top.
            namesakes = [p for p in self.ending_with(path) if self.home_of(p) == self.home_of(path)]
            return namesakes[0] if len(namesakes) == 1 and "index." not in path else None
        return found

    def _exactly(self, path: str) -> str | None:
        if path in self.sources:
            return path
        stem = SUFFIX.sub("", path)
        mains = self.packages[path].paths("main") if path in self.packages else []
        stems = (stem, *(SUFFIX.sub("", each) for each in mains), joined(stem, "index"))
        return next(
            (each + suffix for each in stems for suffix in _SUFFIXES if each + suffix in self.sources), None
        )

    def _unbuilt(self, path: str) -> Iterator[str]:
        """Where the source of a built file may be."""
        home, path = self.home_of(path), re.sub(r"\.(?:min|esm?|cjs|umd|bundle)(?=\.\w+$)", "", path)
        options = [self._options[each] for each in parents(path) if each in self._options]
        for out in (each for each in parents(path) if each in self._built_elsewhere):
            home = self._built_elsewhere[out]
            options.insert(0, self._options[home])
        rests = [path[len(out) :] for each in options for out in each.outputs if out and is_within(path, out)]
        rests += [f"{path}/"[found.end() : -1] for found in _BUILT.finditer(f"{path}/", len(home))]
        folders = [
            *(each for own in options for each in own.sources),
            *(joined(home, e) for e in ("src", "source", "lib", ".")),
        ]
        return (joined(folder, f".{rest}") for rest in rests for folder in folders)

    def _imported(self, folder: str, specifier: str) -> list[str]:
        """The files that an import in this folder may load. Empty for one from outside the tree."""
        specifier, _, query = specifier.partition("?")
        if query in ("raw", "inline"):
            return []
        if specifier.startswith(("./", "../")) or specifier in (".", ".."):
            path = joined(folder, specifier)
            variants = [self._exactly(f"{path}.{each}") for each in _PLATFORMS]
            return [*self._files([path]), *filter(None, variants)]
        return next(
            (found for paths in self._meanings(folder, specifier) if (found := self._files(paths))), []
        )

    def _files(self, paths: list[str]) -> list[str]:
        """With the files that differ only in their suffix, since each bundler has its own order."""
        found = filter(None, map(self.file, paths))
        twins = (
            [each] if each in paths else [each, *(SUFFIX.sub(suffix, each) for suffix in (".js", ".jsx"))]
            for each in found
        )
        return list(dict.fromkeys(path for group in twins for path in group if path in self.sources))

    def _meanings(self, folder: str, specifier: str) -> Iterator[list[str]]:
        """For each way to read a specifier that is not relative, best first, the paths that it gives."""
        inside = joined(folder, "_")
        for options in (self._options[each] for each in parents(inside) if each in self._options):
            yield from ([each] for each in _mapped(options.aliases, specifier))
            yield from ([joined(base, specifier)] for base in options.bases)
        for table in (self._aliases[each] for each in parents(inside) if each in self._aliases):
            yield _mapped(table, specifier)
        package, home = self.package_of(inside), self.home_of(inside)
        imports = table_at(package.manifest, "imports") if package else {}
        yield [joined(home, each) for each in _mapped(imports, specifier)]
        name = "/".join(specifier.split("/")[: 1 + specifier.startswith("@")])
        if member := (package and self.linked(package).get(name)) or self._named.get(name):
            yield from _in_package(member, "." + specifier[len(name) :])
        if any(name in self.packages[each].dependencies for each in parents(inside) if each in self.packages):
            return
        # A bundler's alias, such as `@/`, `~/`, `$lib/` or `@components/`, whose settings are code.
        if "/" in specifier or specifier[:1] in "@~$#":
            head, _, rest = specifier.lstrip("@~$#").partition("/")
            for tail in (joined(head, rest), rest) if specifier[0] in "@~$#" else (specifier.lstrip("/"),):
                yield from ([joined(joined(home, base), tail)] for base in ("src", "app", ".") if tail)

    def matching(self, path: str, pattern: str) -> list[str]:
        """The sources that a glob means, from a file's folder or else from its package."""
        pattern = re.sub(r"^[@~]/", "src/", pattern).lstrip("/")
        for folder in dict.fromkeys((posixpath.dirname(path), self.home_of(path), "")):
            whole = joined(folder, pattern)
            for each in (whole, *self._unbuilt(whole)):
                stem = re.sub(r"(?:\.[cm]?[jt]sx?|\.?\{[.\w,]+\})$", "", each)
                wanted, start = glob_pattern(stem, ".*"), re.split(r"[*{]", stem)[0]
                inside = (p for p in self.sources if p.startswith(start) and p != path)
                if stem.count("*") < 8 and (
                    found := [p for p in inside if any(map(wanted.fullmatch, (p, SUFFIX.sub("", p))))]
                ):
                    return found
        return []

    def ending_with(self, tail: str) -> list[str]:
        """The sources that a URL or a bare name may mean: those whose paths share its longest ending."""
        names = [each for each in tail.split("/") if each not in ("", ".", "..")]
        found = self._by_name.get(SUFFIX.sub("", names[-1]), []) if names else []
        for count in range(2, len(names) + 1):
            folder = "/" + "/".join(names[-count:-1])
            found = [path for path in found if f"/{posixpath.dirname(path)}".endswith(folder)] or found
        return found

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path in self.sources:
            paths[SUFFIX.sub("", posixpath.basename(path))].append(path)
        return paths


def _mapped(table: Mapping[str, Any], specifier: str) -> list[str]:
    """What a table of patterns such as `paths`, `exports` or `imports` makes of a specifier."""
    for pattern in sorted(table, key=lambda each: ("*" in each, -len(each.partition("*")[0]))):
        before, star, after = pattern.partition("*")
        if specifier == pattern or (star and specifier.startswith(before) and specifier.endswith(after)):
            middle = specifier[len(before) : len(specifier) - len(after)]
            return [each.replace("*", middle) for each in strings_in(table[pattern])]
    return []


def _in_package(package: Package, subpath: str) -> Iterator[list[str]]:
    exports = package.manifest.get("exports")
    is_table = isinstance(exports, dict) and any(each.startswith(".") for each in exports)
    yield [joined(package.folder, each) for each in _mapped(exports if is_table else {".": exports}, subpath)]  # type: ignore[arg-type]
    if subpath == ".":
        yield package.paths("source", "module", "main", "types")
    yield from ([joined(joined(package.folder, base), subpath)] for base in (".", "src"))
