"""The crates that the Cargo manifests describe, and the features that a default build turns on."""

import posixpath
import re
import tomllib
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

from livepath_audit.errors import SourceError
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project

_KINDS = {
    "bin": ("src/bin", Role.PRODUCTION),
    "test": ("tests", Role.TEST),
    "example": ("examples", Role.EXAMPLE),
    "bench": ("benches", Role.SUPPORT),
}


@dataclass(eq=False)
class Package:
    name: str
    folder: str
    manifest: dict[str, Any]
    enabled: set[str] = field(default_factory=set)
    # The name that code uses for a dependency, to the dependency's own name.
    renamed: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Target:
    name: str
    path: str
    role: Role
    package: Package
    is_library: bool = False
    required_features: tuple[str, ...] = ()


def identifier(name: object) -> str:
    return str(name).replace("-", "_")


def _table(holder: object, key: str) -> dict[str, Any]:
    found = holder.get(key) if isinstance(holder, dict) else None
    return found if isinstance(found, dict) else {}


def _listed(holder: object, key: str) -> list[Any]:
    found = holder.get(key) if isinstance(holder, dict) else None
    return found if isinstance(found, list) else []


def read_targets(project: Project, sources: Container[str], skipped: list[tuple[str, str]]) -> list[Target]:
    """Libraries first, so that a file shared with a program belongs to the library."""
    packages, shared = [], {}
    for path in (path for path in project.files if posixpath.basename(path) == "Cargo.toml"):
        try:
            manifest = tomllib.loads(project.read_text(path))
        except (SourceError, tomllib.TOMLDecodeError, RecursionError) as error:
            skipped.append((path, str(error)))
            manifest = {"package": {}}  # The usual layout still holds.
        shared.update(_table(_table(manifest, "workspace"), "dependencies"))
        if "package" in manifest:
            folder = posixpath.dirname(path)
            name = _table(manifest, "package").get("name") or posixpath.basename(folder) or "crate"
            packages.append(Package(identifier(name), folder, manifest))
    _enable_features(packages, shared)
    rust_files = [path for path in project.files if path in sources]
    targets = [each for package in packages for each in _targets(package, rust_files) if each.path in sources]
    return sorted(targets, key=lambda each: (not each.is_library, each.role is not Role.PRODUCTION))


def _targets(package: Package, files: list[str]) -> Iterator[Target]:
    def inside(path: object) -> str:
        return posixpath.normpath(posixpath.join(package.folder, str(path).replace("\\", "/")))

    library = _table(package.manifest, "lib")
    name = identifier(library.get("name", package.name))
    yield Target(name, inside(library.get("path", "src/lib.rs")), Role.PRODUCTION, package, is_library=True)
    yield Target(
        "build", inside(_table(package.manifest, "package").get("build", "build.rs")), Role.SUPPORT, package
    )
    for kind, (folder, role) in _KINDS.items():
        found = {inside("src/main.rs"): package.name} if kind == "bin" else {}
        usual = re.compile(re.escape(inside(folder)) + r"/([^/]+?)(?:/main)?\.rs")
        found |= {path: identifier(match[1]) for path in files if (match := usual.fullmatch(path))}
        required = {}
        for entry in (each for each in _listed(package.manifest, kind) if isinstance(each, dict)):
            name = identifier(entry.get("name", package.name))
            path = (
                inside(entry["path"])
                if "path" in entry
                else next((p for p, n in found.items() if n == name), "")
            )
            found[path], required[path] = name, tuple(map(str, _listed(entry, "required-features")))
        yield from (
            Target(name, path, role, package, False, required.get(path, ())) for path, name in found.items()
        )


def _enable_features(packages: list[Package], shared: dict[str, Any]) -> None:
    """Cargo builds a package with every feature that anything in the workspace asks of it."""
    by_name = {package.name: package for package in packages}
    pending = [(package, "default") for package in packages]
    for package in packages:
        for table in (package.manifest, *_table(package.manifest, "target").values()):
            for alias, entry in _table(table, "dependencies").items():
                inherited = _table(shared, alias)
                own = entry if isinstance(entry, dict) else {}
                name = package.renamed[identifier(alias)] = identifier(
                    (inherited | own).get("package", alias)
                )
                if name in by_name:
                    wanted = _listed(own, "features") + _listed(inherited, "features")
                    pending += ((by_name[name], str(feature)) for feature in wanted)
    while pending:
        package, feature = pending.pop()
        dependency, slash, rest = feature.partition("/")
        if slash:
            alias = identifier(dependency.rstrip("?"))
            other = by_name.get(package.renamed.get(alias, alias))
            pending += [(other, rest)] if other else []
            pending += [] if dependency.endswith("?") else [(package, dependency)]
        elif feature not in package.enabled:
            package.enabled.add(feature)
            pending += (
                (package, str(each)) for each in _listed(_table(package.manifest, "features"), feature)
            )
