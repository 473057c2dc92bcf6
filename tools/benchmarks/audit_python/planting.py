"""Planting dead code in a real program, in the shapes that fool a name matcher."""

import ast
import random
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

EACH_KIND = 4


@dataclass(frozen=True)
class Planted:
    kind: str
    path: str
    line: int
    name: str


@dataclass(frozen=True)
class Running:
    """A top-level function, or a method of a top-level class, that a trace saw."""

    path: str
    function: ast.FunctionDef
    owner: ast.ClassDef | None


def plant(tree: Path, ran: set[tuple[str, int]], seed: int) -> list[Planted]:
    """Add dead code beside the functions at `ran`, which are (path, line of `def`)."""
    modules = {path: ast.parse((tree / path).read_bytes()) for path in sorted({path for path, _ in ran})}
    running = [
        Running(path, node, top if isinstance(top, ast.ClassDef) else None)
        for path, module in modules.items()
        for top in module.body
        for node in (top.body if isinstance(top, ast.ClassDef) else [top])
        if isinstance(node, ast.FunctionDef) and (path, node.lineno) in ran and node.name[:2] != "__"
    ]
    methods = [each for each in running if each.owner]
    families, choose = _families(tree), random.Random(seed).choice
    # For each file: (the line to insert after, or 0 for the end; kind; lines).
    additions: dict[str, list[tuple[int, str, list[str]]]] = defaultdict(list)
    for number in range(EACH_KIND):
        a, b, c = (f"{word}_{number}" for word in ("rebuild_index", "merge_pending", "flush_stale"))
        additions[choose(running).path].append((0, "chain", _calls(a, b) + _calls(b, c) + _calls(c, "len")))
        a, b = f"expand_group_{number}", f"expand_member_{number}"
        additions[choose(running).path].append((0, "cycle", _calls(a, b) + _calls(b, a)))

        name = choose(running).function.name
        homes = [path for path in modules if name not in (tree / path).read_text("utf-8")]
        if homes:
            additions[choose(homes)].append((0, "shared function name", _calls(name, "len")))
        if not methods:
            continue
        base, name = choose(methods), choose(methods).function.name
        assert base.owner is not None
        override = _calls(base.function.name, "len", "    ", "self, *value")
        header = f"class Legacy{number}{base.owner.name}({base.owner.name}):"
        additions[base.path].append((0, "override never built", [header, *override]))

        hosts = [each for each in methods if each.owner and name not in families[each.owner.name]]
        if hosts and (host := choose(hosts)).owner:
            families[host.owner.name].add(name)
            method = _calls(name, "len", " " * host.function.col_offset, "self, *value")
            additions[host.path].append((host.function.end_lineno or 0, "shared method name", method))
    return [each for path, blocks in additions.items() for each in _insert(tree, path, blocks)]


def _calls(name: str, callee: str, indent: str = "", parameters: str = "value") -> list[str]:
    return [f"{indent}def {name}({parameters}):", f"{indent}    return {callee}(value)"]


def _families(tree: Path) -> dict[str, set[str]]:
    """For each class name, the attributes of all classes related to it: one more of those could be live."""
    names: dict[str, set[str]] = defaultdict(set)
    family: dict[str, set[str]] = {}
    for file in sorted(tree.rglob("*.py")):
        try:
            classes = [
                node for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.ClassDef)
            ]
        except SyntaxError:
            continue
        for cls in classes:
            bases = (ast.unparse(base).partition("[")[0].rpartition(".")[2] for base in cls.bases)
            related = {cls.name, *bases} - {"object", "Generic", "ABC"}
            merged = related.union(*(family.get(name, ()) for name in related))
            family.update(dict.fromkeys(merged, merged))
            names[cls.name] |= {node.name for node in cls.body if isinstance(node, ast.FunctionDef)}
    for members in {frozenset(each) for each in family.values()}:
        names.update(dict.fromkeys(members, set[str]().union(*(names[member] for member in members))))
    return names


def _insert(tree: Path, path: str, blocks: list[tuple[int, str, list[str]]]) -> list[Planted]:
    original = (tree / path).read_text("utf-8").split("\n")
    lines: list[str] = []
    planted, done = [], 0
    for after, kind, block in sorted(blocks, key=lambda each: each[0] or len(original)):
        lines += original[done : after or len(original)]
        done = after or len(original)
        for text in block:
            lines.append(text)
            if text.lstrip().startswith("def "):
                planted.append(Planted(kind, path, len(lines), text.split()[1].partition("(")[0]))
    (tree / path).write_text("\n".join([*lines, *original[done:], ""]), "utf-8")
    return planted
