"""The crates that the Cargo manifests describe, and the features that a default build turns on."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from livepath_audit.errors import SourceError
from livepath_audit.project.paths import joined
from livepath_audit.project.roles import Role
from livepath_audit.project.tables import list_at, parse_toml, table_at, value_at
from livepath_audit.project.text import decode
from livepath_audit.project.tree import Files

# Each kind of target, with the folder in which cargo finds one that the manifest does not list.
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
    has_binary: bool = False
    # The features that a default build turns on.
    enabled: set[str] = field(default_factory=set)
    # The name that code uses for a dependency, to the dependency's own name.
    renamed: dict[str, str] = field(default_factory=dict)
    # The packages of the tree that it does not depend on, not even through others or for its tests.
    unrelated: "set[Package]" = field(default_factory=set, repr=False)


@dataclass(slots=True)
class Target:
    """One crate. `path` is its root file."""

    name: str
    path: str
    role: Role
    package: Package
    is_library: bool = False
    required_features: tuple[str, ...] = ()


def identifier(name: object) -> str:
    return str(name).replace("-", "_")


def read_packages(project: Files, skipped: list[tuple[str, str]]) -> list[Package]:
    """A manifest that cannot be read is added to `skipped`."""
    packages, shared = [], {}
    for path in (path for path in project.files if posixpath.basename(path) == "Cargo.toml"):
        try:
            manifest = parse_toml(decode(project.read_bytes(path)))
        except SourceError as error:
            skipped.append((path, str(error)))
            manifest = {"package": {}}  # The usual layout still holds.
        shared.update(table_at(manifest, "workspace", "dependencies"))
        if "package" in manifest:
            folder = posixpath.dirname(path)
            name = value_at(manifest, "package", "name") or posixpath.basename(folder) or "crate"
            packages.append(Package(identifier(name), folder, manifest))
    _enable_features(packages, shared)
    _find_unrelated(packages, shared)
    return packages


def _find_unrelated(packages: list[Package], shared: dict[str, Any]) -> None:
    direct: dict[str, set[str]] = defaultdict(set)
    for package in packages:
        for table in (package.manifest, *table_at(package.manifest, "target").values()):
            for kind in ("dependencies", "dev-dependencies", "build-dependencies"):
                for alias, entry in table_at(table, kind).items():
                    name = value_at(entry, "package") or value_at(shared, alias, "package") or alias
                    direct[package.name].add(identifier(name))
    # Of a manifest that could not be read, neither the name nor the dependencies are known.
    known = [package for package in packages if value_at(package.manifest, "package", "name")]
    for package in known:
        reached, pending = {package.name}, [package.name]
        for name in pending:
            pending += direct[name] - reached
            reached |= direct[name]
        package.unrelated = {each for each in known if each.name not in reached}


def targets_of(packages: list[Package], sources: Collection[str]) -> list[Target]:
    """Libraries first, so that a file shared with a program belongs to the library."""
    candidates: dict[str, dict[str, str]] = defaultdict(dict)
    for path in sorted(sources):
        for stem in (path.removesuffix(".rs"), path.removesuffix("/main.rs")):
            if stem != path:
                folder, name = posixpath.split(stem)
                candidates[folder][path] = identifier(name)
    targets = [each for package in packages for each in _targets(package, candidates) if each.path in sources]
    for each in targets:
        each.package.has_binary |= each.role is Role.PRODUCTION and not each.is_library
    return sorted(targets, key=lambda each: (not each.is_library, each.role is not Role.PRODUCTION))


def _targets(package: Package, candidates: dict[str, dict[str, str]]) -> Iterator[Target]:
    """`candidates` has, for each folder, its files `NAME.rs` and `NAME/main.rs` with their names."""

    def inside(path: object) -> str:
        return joined(package.folder, str(path))

    settings, library = table_at(package.manifest, "package"), table_at(package.manifest, "lib")
    name = identifier(library.get("name", package.name))
    yield Target(name, inside(library.get("path", "src/lib.rs")), Role.PRODUCTION, package, is_library=True)
    build = settings.get("build", True)
    yield Target("build", inside("build.rs" if build is True else build), Role.SUPPORT, package)
    for kind, (folder, role) in _KINDS.items():
        usual = {inside("src/main.rs"): package.name} if kind == "bin" else {}
        usual |= candidates[inside(folder)]
        is_automatic = settings.get("autobenches" if kind == "bench" else f"auto{kind}s", True)
        targets = {path: Target(name, path, role, package) for path, name in usual.items() if is_automatic}
        paths = {name: path for path, name in reversed(usual.items())}
        for entry in (each for each in list_at(package.manifest, kind) if isinstance(each, dict)):
            name = identifier(entry.get("name", package.name))
            path = inside(entry["path"]) if "path" in entry else paths.get(name, "")
            required = tuple(map(str, list_at(entry, "required-features")))
            targets[path] = Target(name, path, role, package, required_features=required)
        yield from targets.values()


def _enable_features(packages: list[Package], shared: dict[str, Any]) -> None:
    """Cargo builds a package with every feature that anything in the workspace asks of it."""
    by_name = {package.name: package for package in packages}
    pending = [(package, "default") for package in packages]
    for package in packages:
        for table in (package.manifest, *table_at(package.manifest, "target").values()):
            for alias, entry in table_at(table, "dependencies").items():
                inherited = table_at(shared, alias)
                own = entry if isinstance(entry, dict) else {}
                name = package.renamed[identifier(alias)] = identifier(
                    (inherited | own).get("package", alias)
                )
                if name in by_name:
                    wanted = list_at(own, "features") + list_at(inherited, "features")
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
            pending += ((package, str(each)) for each in list_at(package.manifest, "features", feature))
