"""Makefiles: the shell code of their recipes, and their variables."""

import re
from collections import defaultdict

from livepath_audit.project.manifests.grammars import Tree, outermost
from livepath_audit.project.manifests.shell import Options, Script

_FUNCTION = re.compile(r"\$\(([^()\s]*)([^()]*)\)")
_PARTS = ("recipe_line", "prerequisites", "targets", "variable_assignment", "define_directive", "conditional")


def recipes(tree: Tree) -> list[Script]:
    """Each line of a recipe has a shell of its own, unless the makefile has `.ONESHELL`."""
    variables: dict[str, list[str]] = defaultdict(list)
    # The recipe lines of each rule.
    rules: list[list[Script]] = [[]]
    prerequisites, has_one_shell = "", False
    pending = [(tree.root, True)]
    while pending:
        node, is_enabled = pending.pop()
        if node.type == "targets":
            rules.append([])
            prerequisites, has_one_shell = "", has_one_shell or tree.text(node).strip() == ".ONESHELL"
        elif node.type == "prerequisites":
            prerequisites = prerequisites or _as_shell(tree.text(node).replace("\\\n", " "), "")
        elif node.type in ("variable_assignment", "define_directive"):
            name, value = (tree.text(node.child_by_field_name(key)) for key in ("name", "value"))
            value = value if node.type == "define_directive" else value.partition("#")[0].replace("\\\n", " ")
            is_appended = variables[name] and any(child.type == "+=" for child in node.children)
            earlier = variables[name].pop() + " " if is_appended else ""
            variables[name].append(earlier + _as_shell(value, "").strip().lstrip("@"))
        elif node.type == "recipe_line":
            code = (written := tree.text(node).rstrip()).lstrip("@+- \t")
            ignored_at = tree.line(node) if "-" in written[: len(written) - len(code)] else None
            script = Script(_as_shell(code, prerequisites), tree.line(node), ignored_at=ignored_at)
            script.variables, script.is_enabled = variables, is_enabled
            rules[-1].append(script)
        elif node.type == "conditional":
            is_off = _is_never_true(tree.text(node.child_by_field_name("condition")))
            arms = ((each, not is_off or each.type.startswith("els")) for each in node.children[::-1])
            pending += ((each, is_enabled and may_run) for each, may_run in arms)
        else:
            parts = list(outermost(node.children, _PARTS))
            pending += ((each, is_enabled) for each in reversed(parts))
    options = Options().after(" ".join(variables["SHELL"] + variables[".SHELLFLAGS"]).split())
    scripts = [each for lines in rules if lines for each in (_merged(lines) if has_one_shell else lines)]
    for script in scripts:
        script.options = options
    return scripts


def _merged(lines: list[Script]) -> list[Script]:
    for line in (each for each in lines[1:] if each.is_enabled):
        lines[0].append(line.text, line.first_line)
    return lines[:1]


def _is_never_true(condition: str) -> bool:
    """People turn lines off with a comparison of constants, such as `ifeq (0,1)`."""
    keyword, *operands = re.findall(r"\w+", condition) or [""]
    is_constant = keyword in ("ifeq", "ifneq") and len(operands) == 2 and "$" not in condition
    return is_constant and (operands[0] == operands[1]) == (keyword == "ifneq")


def _as_shell(code: str, prerequisites: str) -> str:
    """What make hands to the shell, with `$(NAME)` written as `${NAME}`.

    A function is not evaluated. It becomes an unknown word, followed by the words of its arguments.
    """

    def expanded(found: re.Match[str]) -> str:
        name, arguments = found.groups()
        if name in ("info", "warning", "error"):
            return ""
        if not arguments:
            return f"${{{name if name.isidentifier() else '_'}}}"
        return f"\0({arguments})" if name == "shell" else "${_}" + re.sub(r"[,;|&]", " ", arguments)

    code = code.replace("$$", "\0").replace("$<", prerequisites).replace("$^", prerequisites)
    for _ in range(10):  # Innermost first.
        code = _FUNCTION.sub(expanded, code)
    return code.replace("\0", "$")
