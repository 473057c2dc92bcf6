"""Versions of a mutant that leave a mark when they are loaded and when their changed line runs.

They never decide an outcome. They run afterwards, when the plain mutant left its loading in doubt.
"""

import ast
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from livepath_audit.mutation.child.hook import with_probes
from livepath_audit.mutation.edits import changed_lines
from livepath_audit.mutation.edits.source import Source, language_of, walk
from livepath_audit.mutation.model import Edit

# mkdir under a name of our own, so that no header is needed and none conflicts.
_C_DECLARATION = """#ifndef AUDIT_PROBE
#define AUDIT_QUOTE(name) #name
#define AUDIT_SYMBOL(prefix) AUDIT_QUOTE(prefix) "mkdir"
extern int audit_mark(const char*, unsigned) __asm__(AUDIT_SYMBOL(__USER_LABEL_PREFIX__));
#define AUDIT_PROBE
#endif
#line 1
"""
_C_LOADED = """
#ifndef AUDIT_LOADED_{key}
#define AUDIT_LOADED_{key}
__attribute__((constructor)) static void audit_loaded_{key}(void) {{ audit_mark({mark}, 0700); }}
#endif
"""
_RUST_MARK = "{{ extern crate std as audit_std; let _ = audit_std::fs::create_dir({mark}); }}"
_RUST_LOADED = """
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static AUDIT_LOADED_{key}: extern "C" fn() = {{ extern "C" fn loaded() {body} loaded }};
"""
_BLOCKS = ("compound_statement", "block", "case_statement")


@dataclass(frozen=True)
class Probe:
    edits: tuple[Edit, ...]
    marks_loading: bool
    marks_line: bool


def probes_of(edits: tuple[Edit, ...], marks: Path) -> Iterator[Probe]:
    """The probes to try, most informative first. A constant function or a ban on unsafe code rejects some."""
    code = [edit for edit in edits if edit.after is not None and language_of(edit.path)]
    if not code:
        return
    is_python = all(language_of(edit.path) == "python" for edit in code)
    for loading, line in [(True, True)] if is_python else [(True, True), (True, False), (False, True)]:
        try:
            probed = {edit.path: _probed(edit, marks, loading, line) for edit in code}
        except SyntaxError:  # Python that is newer than this interpreter
            return
        yield Probe(
            tuple(replace(edit, after=probed.get(edit.path, edit.after)) for edit in edits), loading, line
        )


def made_invalid(edits: tuple[Edit, ...]) -> tuple[Edit, ...]:
    """The same files with invalid content. A command that still passes does not read them."""
    return tuple(replace(edit, after=b'\n#error "{[<\n)\x01"') for edit in edits)


def _probed(edit: Edit, marks: Path, loading: bool, line: bool) -> bytes:
    source, language = Source(edit.path, edit.after or b""), language_of(edit.path)
    loaded_mark, line_mark = (
        json.dumps(str(marks / name), ensure_ascii=False) for name in ("loaded", "line")
    )
    lines = changed_lines(edit)
    if language == "python":
        mark = "__import__('os').makedirs({}, exist_ok=True)".format
        tree = with_probes(source.data, lines, mark(line_mark))
        futures = [at + 1 for at, each in enumerate(tree.body) if getattr(each, "module", "") == "__future__"]
        tree.body.insert(
            max(futures, default=int(ast.get_docstring(tree) is not None)),
            ast.parse(mark(loaded_mark)).body[0],
        )
        return ast.unparse(tree).encode()
    key = hashlib.sha256(edit.path.encode(errors="replace")).hexdigest()[:8].upper()
    if language == "rust":
        start, statement = "", _RUST_MARK.format(mark=line_mark)
        end = _RUST_LOADED.format(key=key, body=_RUST_MARK.format(mark=loaded_mark))
    else:
        start, statement = _C_DECLARATION, f"audit_mark({line_mark}, 0700);"
        end = _C_LOADED.format(key=key, mark=loaded_mark)
    offsets = {_statement_start(source, each) for each in lines} if line else set()
    pieces = [(offset, offset, f"{statement} ") for offset in offsets if offset is not None]
    text = Source(edit.path, source.spliced(pieces).after or b"").utf8
    return start.encode() + text + (end.encode() if loading else b"")


def _statement_start(source: Source, line: int) -> int | None:
    """Where the first statement on the line starts, or else the innermost one around it."""
    around = None
    for node in walk(source.tree, range(line, line + 1)):
        is_label = node.parent is not None and node == node.parent.child_by_field_name("value")
        if (
            node.parent
            and node.parent.type in _BLOCKS
            and not node.is_extra
            and not is_label
            and node.type != "case_statement"
        ):
            around = node.start_byte
            if node.start_point.row + 1 == line:
                break
    return around
