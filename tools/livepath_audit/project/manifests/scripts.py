"""The shell code in a file of any kind: a script, a makefile, a CI job or a task runner's settings."""

import json
import posixpath
import re
import shlex
from collections import defaultdict
from contextlib import suppress

from livepath_audit.project.manifests.make import parse_makefile, recipes
from livepath_audit.project.manifests.shell import Options, Script

_MAKEFILE = re.compile(r"(?:gnu)?makefile(?:\.(?!am$)\w+)?|.*\.mk")
_DOCKERFILE = re.compile(r"(?:.*\.)?(?:docker|container)file(?:\..*)?")
_INSTRUCTION = re.compile(r"(?im)^[ \t]*(RUN|ENTRYPOINT|CMD)[ \t]+(?:--\S+[ \t]+)*(.+)")
_SHEBANG = re.compile(r"#!.*?\b(?:ba|da|z|k)?sh\b(.*)")


def is_makefile(path: str) -> bool:
    return bool(_MAKEFILE.fullmatch(posixpath.basename(path).lower()))


def is_yaml(path: str) -> bool:
    return path.lower().endswith((".yml", ".yaml"))


def is_dockerfile(path: str) -> bool:
    return bool(_DOCKERFILE.fullmatch(posixpath.basename(path).lower()))


def dockerfile_scripts(text: str) -> list[Script]:
    """Each `RUN`, and what the container starts with: its `ENTRYPOINT`, followed by its `CMD`."""
    found = defaultdict(list)
    for name, command in _INSTRUCTION.findall(text.replace("\\\n", " ")):
        with suppress(ValueError, TypeError):
            command = shlex.join(json.loads(command)) if command.startswith("[") else command
        found[name.upper()].append(command)
    start = " ".join([*found["ENTRYPOINT"][-1:], *found["CMD"][-1:]])
    return [Script(each) for each in (*found["RUN"], start) if each]


def scripts_in(path: str, text: str, syntax_errors: list[int] | None = None) -> list[Script]:
    """The scripts in a file, which may be none. Raises SourceError if the file cannot be read at all.

    Around a syntax error the rest is still read, and its line is added to `syntax_errors`.
    """
    trees = []
    if is_makefile(path):
        trees.append(parse_makefile(text))
        scripts = recipes(trees[0])
    elif (shebang := _SHEBANG.match(text)) or path.lower().endswith((".sh", ".bash")):
        scripts = [Script(text, options=Options().after(shebang[1].split() if shebang else []))]
    elif is_yaml(path) and re.search("run|script|(?i:command)|bash|uses", text):
        from livepath_audit.project.manifests.workflows import steps  # PyYAML is slow to load.

        scripts = steps(path, text)
    else:
        return []
    if syntax_errors is not None:
        syntax_errors += filter(
            None, (each.error_line() for each in [*trees, *(s.tree for s in scripts if s.is_shell)])
        )
    return scripts
