"""The packages of a workspace, and the evidence that one is an application and not a library."""

import re
from contextlib import suppress

from livepath_audit.analysis.python.index import Index
from livepath_audit.analysis.python.modules import MANIFESTS, Module
from livepath_audit.analysis.python.starts import Start
from livepath_audit.errors import SourceError
from livepath_audit.project.paths import parents
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project

_NAMES_PACKAGE = re.compile(r"(?m)^\[(?:project|tool\.poetry|tool\.flit\.\w+|metadata)\]|\bsetup\(")
_NOT_DISTRIBUTED = re.compile(r"(?m)^package(?:-mode)?\s*=\s*false")
_SAYS_LIBRARY = re.compile(r"Software Development :: Libraries")
_CHORE = re.compile(r"(?i).*(release|publish|bump|version|changelog|build|lint|codegen|docs)[^/]*")
_TOOL_FOLDERS = frozenset({"scripts", "script", "tools", "bin", "ci", "dev", "hack", "misc", "utils"})
_PROGRAM_NAME = re.compile(r"(?:.*_)?(?:main|app|cli|server?|run|train|manage|worker|bot|daemon)(?:_.*)?")


class Packages:
    """A package is a folder with a manifest that names one. The top folder holds whatever is left."""

    def __init__(self, index: Index, project: Project) -> None:
        self._index = index
        self._is_flat = not any(each.is_package for each in index.shipped)
        # The text of each package's manifests, by its folder.
        self._manifests: dict[str, str] = {}
        for folder, _, name in (path.rpartition("/") for path in project.files):
            if name in MANIFESTS and project.role(f"{folder}/_".lstrip("/")) is Role.PRODUCTION:
                with suppress(SourceError):
                    if _NAMES_PACKAGE.search(text := project.read_text(f"{folder}/{name}".lstrip("/"))):
                        self._manifests[folder] = self._manifests.get(folder, "") + text
        # Those with a top package whose `__init__.py` offers more than a version.
        self._with_api = {
            self.folder_of(each.path)
            for each in index.shipped
            if each.is_package and not each.inside_package
            if any(name[0] != "_" for name in index.global_names(each))
        }

    def folder_of(self, path: str) -> str:
        return next((folder for folder in parents(path) if folder in self._manifests), "")

    def is_distributed(self, folder: str) -> bool:
        return folder in self._manifests and not _NOT_DISTRIBUTED.search(self._manifests[folder])

    def is_served(self, module: Module) -> bool:
        """Whether a server that takes something from the module shows its package to be an application."""
        return not _SAYS_LIBRARY.search(self._manifests.get(self.folder_of(module.path), ""))

    def is_program(self, script: Module) -> bool:
        """Whether a script is what its package is for, and not a chore or a module's own demonstration."""
        folder = self.folder_of(script.path)
        *folders, name = script.stem.removeprefix(folder).split("/")
        if not self.is_distributed(folder):
            return not _CHORE.fullmatch(name) or self._is_flat
        # Research code keeps its programs in `scripts`, beside a package that gathers no API.
        is_tool = not _TOOL_FOLDERS.isdisjoint(folders) and (self._is_flat or folder in self._with_api)
        is_chore = _CHORE.fullmatch(name) or is_tool
        return (
            not is_chore and self.is_served(script) and bool(self._is_flat or _PROGRAM_NAME.fullmatch(name))
        )

    def judge(self, starts: list[Start]) -> dict[str, bool]:
        """For the folder of each package, whether it is a library: distributed, with no program in it."""
        applications = {self.folder_of(start.module.path) for start in starts if start.is_program}
        used = {self.folder_of(module.path) for module in self._index.shipped}
        return {
            folder: self.is_distributed(folder) and folder in used and folder not in applications
            for folder in sorted({"", *self._manifests})
        }
