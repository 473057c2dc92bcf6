"""The packages of a JavaScript project, from `package.json` and `tsconfig.json`."""

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from livepath_audit.errors import SourceError
from livepath_audit.project.paths import joined
from livepath_audit.project.tables import table_at, value_at
from livepath_audit.project.tree import Project

_STRING = r'"(?:[^"\\]|\\.)*+"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])", re.DOTALL)
_TSCONFIG = re.compile(r"(?:^|/)[jt]sconfig[\w.-]*\.json$")
_DEPENDENCIES = ("dependencies", "devDependencies", "peerDependencies", "optionalDependencies")


def parse_json(text: str) -> dict[str, Any]:
    """An object in JSON that may have comments and trailing commas, as TypeScript's settings do."""
    plain = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    try:
        document = json.loads(_LAST_COMMA.sub(lambda found: found[1] or "", plain).strip() or "{}")
    except ValueError as error:
        raise SourceError(str(error)) from error
    except RecursionError as error:
        raise SourceError("nested too deeply") from error
    if not isinstance(document, dict):
        raise SourceError("it holds no JSON object")
    return document


def strings_in(value: Any) -> Iterator[str]:
    """The paths in a field such as `exports`, under whatever conditions. Those of types come last."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key in sorted(value, key=lambda key: key == "types"):
            yield from strings_in(value[key])
    elif isinstance(value, list):
        yield from (found for each in value for found in strings_in(each))


@dataclass(eq=False)
class Package:
    folder: str
    manifest: dict[str, Any]

    @property
    def name(self) -> str:
        return name if isinstance(name := self.manifest.get("name"), str) else ""

    @cached_property
    def dependencies(self) -> dict[str, Any]:
        """Each with its version."""
        return {name: each for key in _DEPENDENCIES for name, each in table_at(self.manifest, key).items()}

    @property
    def scripts(self) -> dict[str, str]:
        return {
            name: code for name, code in table_at(self.manifest, "scripts").items() if isinstance(code, str)
        }

    def paths(self, *keys: str) -> list[str]:
        """What these fields name, from the root of the project."""
        return [joined(self.folder, path) for key in keys for path in strings_in(self.manifest.get(key))]


@dataclass
class CompilerOptions:
    """What the `tsconfig` files of one folder say. Paths are from the root of the project."""

    # A pattern with at most one `*`, and the places that it stands for.
    aliases: dict[str, list[str]] = field(default_factory=dict)
    bases: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)


def read_packages(project: Project, skipped: list[tuple[str, str]]) -> dict[str, Package]:
    """By folder. A manifest that cannot be read is listed as skipped, and still marks a package."""
    paths = (path for path in project.files if posixpath.basename(path) == "package.json")
    return {posixpath.dirname(p): Package(posixpath.dirname(p), _read(project, p, skipped)) for p in paths}


def _read(project: Project, path: str, skipped: list[tuple[str, str]]) -> dict[str, Any]:
    try:
        return parse_json(project.read_text(path))
    except SourceError as error:
        skipped.append((path, str(error)))
        return {}


def read_compiler_options(
    project: Project, packages: dict[str, Package], skipped: list[tuple[str, str]]
) -> dict[str, CompilerOptions]:
    """By folder. The files of one folder are merged, since any of them may be the one that is built."""
    files, by_name = set(project.files), {each.name: each.folder for each in packages.values()}
    found: dict[str, CompilerOptions] = {}
    # A file that another refers to may have any name, and applies to the folder of that other too.
    listed = [(path, posixpath.dirname(path)) for path in filter(_TSCONFIG.search, project.files)]
    for path, user in list(listed):
        for each in strings_in(_read(project, path, skipped).get("references")):
            if (other := joined(user, each)) in files and posixpath.dirname(other) not in packages.keys() - {
                user
            }:
                listed.append((other, user))
    for path, user in listed:
        chain, settings = [path], dict[str, tuple[str, Any]]()
        for each in chain:
            document, folder = _read(project, each, skipped), posixpath.dirname(each)
            for key, value in table_at(document, "compilerOptions").items():
                settings.setdefault(key, (folder, value))
            for base in reversed(list(strings_in(value_at(document, "extends")))):
                name = "/".join(base.split("/")[: 1 + base.startswith("@")])
                stem = (
                    joined(by_name[name], f".{base[len(name) :]}")
                    if name in by_name
                    else joined(folder, base)
                )
                spellings = (stem, f"{stem}.json", joined(stem, "tsconfig.json"))
                chain += [each for each in spellings if each in files and each not in chain][:1]
        _merge(found.setdefault(user, CompilerOptions()), settings, posixpath.dirname(path))
    return found


def _merge(options: CompilerOptions, settings: dict[str, tuple[str, Any]], own: str) -> None:
    def located(folder: str, value: Any) -> list[str]:
        return [
            joined(own, each.replace("${configDir}", ".")) if "${" in each else joined(folder, each)
            for each in strings_in(value)
        ]

    bases = located(*settings.get("baseUrl", ("", None)))
    options.bases += bases
    options.outputs += located(*settings.get("outDir", ("", None)))
    options.sources += located(*settings.get("rootDir", ("", None)))
    folder, aliases = settings.get("paths", ("", None))
    for pattern, targets in table_at(aliases).items():
        options.aliases.setdefault(pattern, []).extend(located(bases[0] if bases else folder, targets))
