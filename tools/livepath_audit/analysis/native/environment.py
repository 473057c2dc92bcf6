"""Which environment variables are no choice of the user's, because the system or the deployment sets them."""

import re
from contextlib import suppress
from functools import cached_property

from livepath_audit.errors import SourceError
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project

VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9_]{2,}")
_OF_THE_SYSTEM = re.compile(
    r"(?i:path|pathext|comspec)|HOME|USER\w*|SHELL|TERM\w*|COLORTERM|LANG|LC_\w+|PWD|TMPDIR|TE?MP|\w*APPDATA"
    r"|HOSTNAME|npm_\w+"
)
_DEPLOYMENT = re.compile(r"(?i)(?:^|/)(?:(?:docker|container)file|\.env(?:\.production)?)$")
_SET = re.compile(r"""(?m)^(?:ENV +|export +)?(\w+)[ =]["']?(?!(?i:false|0|no|off)?["']?\s*$)""")


class Environment:
    def __init__(self, project: Project) -> None:
        self._project = project

    def is_set(self, name: str) -> bool:
        return bool(_OF_THE_SYSTEM.fullmatch(name)) or name in self._deployed

    @cached_property
    def _deployed(self) -> set[str]:
        names = set()
        for path in filter(_DEPLOYMENT.search, self._project.files):
            with suppress(SourceError):
                if self._project.role(path) is Role.PRODUCTION:
                    names.update(_SET.findall(self._project.read_text(path)))
        return names
