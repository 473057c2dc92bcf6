"""Removes the imports that a Go file no longer uses, since Go refuses to compile those."""

import posixpath
import re

from livepath_audit.fix.draft import Draft
from livepath_audit.fix.pieces import cut
from livepath_audit.syntax.go.file import File
from livepath_audit.syntax.go.grammar import bare, imports_in, package_name, usual_name
from livepath_audit.syntax.model import Splice
from livepath_audit.syntax.native.nodes import WORD, Syntax, descendants, field, parts, text, walk

# Importing one of these registers a format, a handler or a driver.
_REGISTERS = re.compile(
    r"image/(?:png|gif|jpeg)|expvar|net/http/pprof|\w+\..*(?:sql|/pq|/pgx|/image/|driver|codec|plugin).*"
)
_DECLARES = ("short_var_declaration", "range_clause", "receive_statement")


def tidy_imports(before: Draft, draft: Draft, path: str) -> None:
    """An import that runs code, such as an `init`, stays as a blank import."""
    old, file = before.parsed(path), draft.parsed(path)
    assert isinstance(old, File) and isinstance(file, File)
    lost, unused, blanked = _qualifiers(old.root) - _qualifiers(file.root), [], []
    for alias, imported, spec in imports_in(file.root):
        own = _files_of(draft, imported)
        if alias == ".":
            names = {e.name for f in own for e in f.definitions if e.name[0].isupper()}
            was_used, is_used = (names & set(WORD.findall(bare(each.text))) for each in (old, file))
            is_lost = bool(was_used and not is_used)
        elif (name := alias or (package_name(own[0].root) if own else usual_name(imported))) in _qualifiers(
            old.root
        ):
            is_lost = name in lost
        else:  # A package from outside may be named after any part of its path.
            is_lost = not alias and any(each in imported.replace("-", "") for each in lost - _known(file))
        is_needed = {"embed": "//go:embed", "unsafe": "//go:linkname", "C": "//export"}.get(
            imported, "\0"
        ) in file.text
        if is_lost and (is_needed or _runs_code(draft, imported, set())):
            blanked += [Splice(*spec.byte_range, f'_ "{imported}"')] if imported != "C" else []
        elif is_lost:
            unused.append(spec)
    spans = []
    for spec in unused:
        group = spec.parent
        is_whole = group and all(each in unused for each in parts(group))
        whole = group.parent if group and group.type == "import_spec_list" else group
        spans.append((whole if is_whole and whole else spec).byte_range)
    draft.splice(path, [*cut(file, (), spans), *blanked])
    # As gofmt would have it.
    gaps = re.finditer(rb"(?m)^import \(\n(\n*)[^()]*?\n(\n*)\)", draft.open(path).source) if spans else ()
    draft.splice(path, [Splice(*each.span(side), "") for each in gaps for side in (1, 2) if each[side]])


def _known(file: File) -> set[str]:
    return {alias or usual_name(imported) for alias, imported, _ in imports_in(file.root)}


def _files_of(draft: Draft, imported: str) -> list[File]:
    """The files of a package of the tree."""
    folders = set()
    for path in (each for each in draft.files if posixpath.basename(each) == "go.mod"):
        name = re.search(r'(?m)^\s*module\s+"?([^\s"]+)', draft.open(path).text)
        if name and f"{imported}/".startswith(f"{name[1]}/"):
            folders.add((posixpath.dirname(path) + imported[len(name[1]) :]).strip("/"))
    paths = (p for p in draft.files if posixpath.dirname(p) in folders and not p.endswith("_test.go"))
    files = (draft.open(each) for each in paths if each.endswith(".go"))
    return [each for each in files if isinstance(each, File) and package_name(each.root) != "main"]


def _runs_code(draft: Draft, imported: str, seen: set[str]) -> bool:
    """Whether a package, or one that it imports, has an `init` or a variable that a call initialises."""
    seen.add(imported)
    files = _files_of(draft, imported)
    for file in files:
        variables = (each for each in parts(file.root) if each.type == "var_declaration")
        inner = (
            found for each in variables for found in descendants(each, ("call_expression", "func_literal"))
        )
        calls = (text(field(each, "function")) for each in inner if each.type == "call_expression")
        if re.search(r"(?m)^func init\(", file.text) or any(
            not re.match(r"errors\.|fmt\.Errorf|regexp\.|make$|new$|\(\*", each) for each in calls
        ):
            return True
        if any(each not in seen and _runs_code(draft, each, seen) for _, each, _ in imports_in(file.root)):
            return True
    return not files and bool(_REGISTERS.fullmatch(imported))


def _qualifiers(root: Syntax) -> set[str]:
    """The names before a dot that are no local variables."""
    found = set()
    for node in walk(root, ("selector_expression", "qualified_type")):
        first = parts(node)[0]
        if first.type.endswith("identifier") and text(first) not in found and not _is_local(first):
            found.add(text(first))
    return found


def _is_local(name: Syntax) -> bool:
    node = name
    while (outer := node.parent) and outer.parent:
        for earlier in parts(outer)[: parts(outer).index(node)] if node in parts(outer) else ():
            is_head = earlier.type == "for_clause" or (
                earlier.type == "parameter_list" and node.type == "block"
            )
            for each in parts(earlier) if is_head or earlier.type == "var_declaration" else [earlier]:
                declared = parts(field(each, "left")) if each.type in _DECLARES else []
                if each is not earlier:
                    declared += each.children_by_field_name("name")
                if text(name) in map(text, declared):
                    return True
        node = outer
    return False
