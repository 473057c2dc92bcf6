"""Removes C, C++ and Rust functions by their spans, and then their declarations, imports and empty files."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from livepath_audit.analysis.dead_code import DeadCode
from livepath_audit.fix.draft import WORD, Draft, lines_with, module_name, without_file_names
from livepath_audit.fix.mentions import code_of, definitions_of, last_name
from livepath_audit.fix.pieces import Going, Obstacle, Piece, cut
from livepath_audit.fix.rust_uses import drop_uses, loose_uses, uses_in
from livepath_audit.syntax.model import Definition, ParsedFile, Splice
from livepath_audit.syntax.native.file import NativeFile
from livepath_audit.syntax.registry import CPP_HEADERS, RUST, language_of

_INERT_ATTRIBUTE = re.compile(
    r"inline|doc|must_use|deprecated|cold|track_caller|cfg|allow|test|ignore|should_panic"
)
_MARKED = re.compile(
    r'extern\s*"|dead_code|\bunused\b|maybe_unused|visibility|dllexport|\b(?:con|de)structor\b|\b(?:weak|used|section)\b'
    r"|\b\w*(?:_API|EXPORT\w*)\b"
)
_PROTOTYPE = r"(?m)^[ \t]*(?!return\b|else\b)\w[\w:<>,*& \t]*?[\s*&]NAME\s*\([^;{}]*\)\s*;"
_RUST_PRIVATE = re.compile(r"(?:#\[derive[^]]*\]\s*)?(?:const|static|struct|enum|type)\s")
# An object of a class may have a constructor with effects.
_C_PRIVATE = re.compile(
    r"(?:static (?:const )?(?:int|char|bool|long|size_t)\b|(?:static )?constexpr )[^(,]*(?:=[^(]*)?$"
)
_SCAFFOLDING = re.compile(
    r"(?m)^\s*#\s*(?:include\b.*|pragma\s+once|endif)\s*$|#\s*ifndef\s+(\w+)\s+#\s*define\s+\1\b"
    r"|\busing\s+namespace\s[^;]*;|\bnamespace\s*[\w:]*\s*\{|\}|^\s*use\s[^;]*;"
)


def _whole(file: ParsedFile, definition: Definition) -> tuple[int, int]:
    """With the semicolon that may follow it."""
    end = definition.span.end
    return definition.span.start, end + (file.source[end : end + 1] == b";")


class NativeRemover:
    def __init__(self, draft: Draft, dead: DeadCode) -> None:
        self._draft, self._dead = draft, dead

    def _files(self, draft: Draft, word: str) -> Iterator[ParsedFile]:
        return (file for path in draft.having(word) if isinstance(file := draft.open(path), NativeFile))

    def obstacles(self, piece: Piece, going: Going) -> Iterator[Obstacle]:
        file, word = self._draft.parsed(piece.path), piece.word
        declarations = self._declarations(piece)
        heads = [file.code(each.span).partition("{")[0] for each in piece.definitions]
        heads += [each.source[start:end].decode() for each, start, end in declarations]
        yield from self._form_obstacles(piece, file, "\n".join(heads))
        yield from (
            Obstacle(why) for e, _, _ in declarations if (why := self._draft.why_not_editable(e.path))
        )
        namesakes = [
            (each, definition)
            for each in self._files(self._draft, word)
            for definition in definitions_of(each)
            if last_name(definition) == word and not going.holds(each.path, definition.span.line)
            if definition.kind != "function" or definition.has_body
        ]
        if declarations and any(
            definition.name == piece.definitions[0].name and (each is file or not _is_static(file, piece))
            for each, definition in namesakes
        ):
            yield Obstacle("its declaration cannot be told from that of an overload")
        for path in self._draft.having(word):
            other = self._draft.open(path)
            if not isinstance(other, NativeFile):
                for line in lines_with(word, without_file_names(other.text)):
                    yield Obstacle(f"{path}:{line} may refer to it by name", is_doubt=True)
            # Where something else has the name, only the call graph and the compiler can tell them apart.
            elif not namesakes:
                exempt = [(start, end) for each, start, end in declarations if each is other]
                if not self._draft.why_not_editable(path):
                    exempt += [use.span for use in uses_in(other) if use.name == word == use.bound]
                lines = {
                    line
                    for start, end in exempt
                    for line in range(
                        other.source.count(b"\n", 0, start), other.source.count(b"\n", 0, end) + 1
                    )
                }
                for line in lines_with(word, code_of(other)):
                    if line - 1 not in lines and not going.holds(path, line):
                        yield Obstacle(f"{path}:{line} names it")

    def _form_obstacles(self, piece: Piece, file: ParsedFile, head: str) -> Iterator[Obstacle]:
        definition = piece.definitions[0]
        code, is_test = (
            file.code(definition.span),
            piece.nodes[0] not in self._dead.functions.get(piece.path, ()),
        )
        if not is_test and (marked := _MARKED.search(head)):
            yield Obstacle(f"`{marked[0]}` marks it for other users", is_doubt=True)
        if language_of(piece.path) is RUST:
            for name in re.findall(r"#\[\s*(?:unsafe\()?([\w:]+)", head):
                if not is_test and not _INERT_ATTRIBUTE.fullmatch(name):
                    yield Obstacle(f"#[{name}] may register it", is_doubt=True)
            if any(each.public for each in piece.nodes):
                yield Obstacle("other crates can call it", is_doubt=True)
            for outer in definitions_of(file):
                is_around = outer.kind == "type" and outer.span.start < definition.span.start < outer.span.end
                header = re.sub(r"//.*", "", file.code(outer.span)).partition("{")[0] if is_around else ""
                if re.search(r"\btrait\b|\bfor\b(?!\s*<)", header):
                    yield Obstacle("it is part of a trait")
            return
        scopes = definition.name.split(".")
        if not is_test and (
            not WORD.fullmatch(piece.word) or scopes[-2:-1] == scopes[-1:] or "operator" in head
        ):
            yield Obstacle("the compiler may call it without its name")
        if re.search(r"\b(virtual|override|final)\b", head):
            yield Obstacle("it is virtual")
        opened, closed = (len(re.findall(rf"(?m)^\s*#\s*{each}", code)) for each in ("if", "endif"))
        is_written = is_test or (lines_with(piece.word, head) and code.rstrip(";").endswith("}"))
        if opened != closed or not is_written or re.search(r"(?m)^\s*#\s*(define|undef|include)", code):
            yield Obstacle("the preprocessor takes part in its definition")

    def _declarations(self, piece: Piece) -> list[tuple[ParsedFile, int, int]]:
        """Its prototypes, each with its file."""
        home, found = self._draft.parsed(piece.path), []
        if language_of(piece.path) is RUST:
            return []
        name, is_static = piece.definitions[0].name, _is_static(home, piece)
        prototype = re.compile(_PROTOTYPE.replace("NAME", re.escape(piece.word)).encode())
        for file in [home] if is_static else self._files(self._draft, piece.word):
            definitions = definitions_of(file)
            if file is not home and any(each.name == name and each.has_body for each in definitions):
                continue
            own = [
                e
                for e in definitions
                if e.kind == "function" and not e.has_body and last_name(e) == piece.word
            ]
            spans = [_whole(file, each) for each in own if f".{each.name}".endswith(f".{name}")]
            # The parser lists the prototypes of headers and classes only.
            for match in prototype.finditer(file.source) if not own and "." not in name else ():
                is_inside = any(e.span.start <= match.end() - 1 < e.span.end for e in definitions)
                line = file.source.count(b"\n", 0, match.end()) + 1
                if not is_inside and code_of(file).split("\n")[line - 1].strip():
                    spans.append(match.span())
            for start, end in spans:
                # `int a(), b();` declares more than this function.
                if not re.search(rb"\)\s*,\s*[*&]*\w+\s*\(", file.source[start:end]):
                    found.append((file, start, end))
        return found

    def remove(self, pieces: list[Piece], draft: Draft) -> None:
        spans: dict[str, set[tuple[int, int]]] = defaultdict(set)
        for piece in pieces:
            spans[piece.path].update(
                _whole(self._draft.parsed(piece.path), each) for each in piece.definitions
            )
            for file, start, end in self._declarations(piece):
                spans[file.path].add((start, end))
        for path, own in spans.items():
            draft.splice(path, cut(draft.open(path), own))
        touched = dict.fromkeys(spans)
        for piece in pieces:
            files = list(self._files(draft, piece.word))
            is_gone = not any(
                last_name(each) == piece.word for file in files for each in definitions_of(file)
            )
            scopes = {module_name(piece.path), *piece.definitions[0].name.split(".")[:-1]}
            for file in files:
                uses = [e for e in uses_in(file) if e.name == piece.word and (is_gone or e.parent in scopes)]
                if uses and not draft.why_not_editable(file.path):
                    draft.splice(file.path, drop_uses(file, uses))
                    touched[file.path] = None
        for path in touched:
            while splices := self._loose(draft, draft.parsed(path)):
                draft.splice(path, splices)
        for path in sorted(touched, key=lambda each: each.endswith(CPP_HEADERS)):
            if not _SCAFFOLDING.sub("", code_of(draft.parsed(path))).strip():
                self._delete_if_unneeded(draft, path)

    def _loose(self, draft: Draft, file: ParsedFile) -> list[Splice]:
        """What the file used before the edit, and no longer does."""
        earlier = self._draft.parsed(file.path)
        before, now = code_of(earlier), code_of(file)
        is_rust = language_of(file.path) is RUST
        filled = {e.name for e in definitions_of(earlier) if not _is_hollow(earlier, e)}
        spans = []
        for each in definitions_of(file):
            code, word = file.code(each.span), last_name(each)
            is_private = (_RUST_PRIVATE if is_rust else _C_PRIVATE).match(code) and "." not in each.name
            is_unused = (
                is_private
                and each.kind in ("variable", "type")
                and len(lines_with(word, now)) == 1 < len(lines_with(word, before))
                and draft.having(word) == [file.path]
            )
            if is_unused or (
                is_rust
                and each.name in filled
                and _is_hollow(file, each)
                and self._was_filled(earlier, file, each)
            ):
                spans.append(_whole(file, each))
        if spans or not is_rust:
            return cut(file, spans)
        return drop_uses(file, loose_uses(draft, file, before, now))

    def _was_filled(self, earlier: ParsedFile, file: ParsedFile, definition: Definition) -> bool:
        if file.code(definition.span) in earlier.text:
            return False
        return definition.kind == "type" or len(lines_with(last_name(definition), code_of(file))) == 1

    def _delete_if_unneeded(self, draft: Draft, path: str) -> None:
        """Deletes an empty file, if every reference to it can be taken out too."""
        name, stem = posixpath.basename(path), module_name(path)
        is_rust, edits = language_of(path) is RUST, {}
        if is_rust:
            if stem in ("lib", "main", "build"):
                return
            pattern = rf"(?m)^(?:#\[cfg[^\n]*\]\n)?(?:pub(?:\([^)]*\))? )?mod {stem};"
        elif path.endswith(CPP_HEADERS):
            pattern = rf'(?m)^#\s*include\s*["<](?:[^">]*/)?{re.escape(name)}[">]'
        else:
            pattern = "(?!)"
        if sum(module_name(each) == stem and each.endswith(name) for each in draft.files) > 1:
            return
        for other in (each for each in draft.having(WORD.findall(stem + " _")[0]) if each != path):
            file = draft.open(other)
            is_cmake = other.endswith(("CMakeLists.txt", ".cmake"))
            listed = rf"(?<=\s)(?:[\w.]+/)*{re.escape(name)}(?=[\s)])"
            found = list(re.finditer((listed if is_cmake else pattern).encode(), file.source))
            text = code_of(file) if isinstance(file, NativeFile) else file.text
            if len(lines_with(stem if is_rust else name, text)) > len(found):
                return
            if found and (
                draft.why_not_editable(other) or (not is_cmake and "include" in code_of(draft.parsed(path)))
            ):
                return
            if is_cmake and not all(_has_other_sources(file.source, each) for each in found):
                return
            # In a list on one line, the space before the name goes with it.
            edits[other] = [
                (m.start() - bool(is_cmake and re.search(rb"\S $", file.source[: m.start()][-2:])), m.end())
                for m in found
            ]
        for other, spans in edits.items():
            file = draft.open(other)
            inline = [each for each in spans if file.source[each[0] : each[0] + 1] == b" "]
            draft.splice(other, [*(Splice(*e, "") for e in inline), *cut(file, (), set(spans) - set(inline))])
        draft.delete(path)


def _is_static(file: ParsedFile, piece: Piece) -> bool:
    head = file.code(piece.definitions[0].span).partition("(")[0]
    return bool(re.search(r"\bstatic\b", head)) and not file.path.endswith(CPP_HEADERS)


def _is_hollow(file: ParsedFile, definition: Definition) -> bool:
    """Whether it is an inherent `impl` with nothing in it, or a private module with only imports."""
    hollow = r"(?:#\[cfg\(test\)\]\s*)?(?:impl\b(?:(?!\bfor\b)[^{])*|mod \w+\s*)\{\s*(?:use\s[^;]*;\s*)*\}"
    return bool(re.fullmatch(hollow, file.code(definition.span)))


def _has_other_sources(cmake: bytes, found: re.Match[bytes]) -> bool:
    command = cmake[: found.start()].rpartition(b"(")[2] + cmake[found.end() :].partition(b")")[0]
    return bool(re.search(rb"\.(?:c|cc|cpp|cxx|cu)\b", command))
