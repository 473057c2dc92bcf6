"""Removes JavaScript and TypeScript functions, and then the imports, exports and files that only they needed.

No compiler would notice a name that is left without a meaning, so any mention that stays keeps a function.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from livepath_audit.fix.draft import Draft, lines_with
from livepath_audit.fix.javascript_names import Listed, drop, listed_in
from livepath_audit.fix.mentions import code_of, definitions_of, last_name
from livepath_audit.fix.pieces import Going, Obstacle, Piece, cut
from livepath_audit.syntax.javascript.file import File
from livepath_audit.syntax.javascript.grammar import COMPONENTS, NAME, TYPESCRIPT, bare
from livepath_audit.syntax.javascript.names import naming
from livepath_audit.syntax.model import Definition, Splice
from livepath_audit.syntax.native.nodes import Syntax, parts, text
from livepath_audit.syntax.registry import JAVASCRIPT, language_of

# Where a definition can be cut out with nothing left dangling.
_HOLDERS = ("program", "statement_block", "class_body", "object")
_ACTS = ("expression_statement", "if_statement", "for_statement", "for_in_statement", "try_statement")
_ONLY_DEFINES = re.compile(
    r"""["']|(?:module\.)?exports\b|namespace\b|[\w$]+\.(?:prototype|displayName|propTypes|defaultProps)\b"""
)
_EMPTY_SUITE = re.compile(rb"(?m)^[ \t]*(?:describe|suite|context)\(.*\{\s*\}\);?")
_ONLY_IMPORTS = re.compile(
    r"""(?:\s|;|import\b[^;=]*?from|(?:const|var)\b[^;=]*=\s*require\(\s*\)|module\.exports = \{\s*\})*"""
)


def _stem(path: str) -> str:
    """The last name in an import of a file."""
    folder, name = posixpath.split(re.sub(r"\.[cm]?[jt]sx?$", "", path))
    return posixpath.basename(folder) if name == "index" else name


def _node(file: File, definition: Definition) -> Syntax:
    end = definition.span.end
    node = file.root.descendant_for_byte_range(end - 1, end) or file.root
    while (
        node.parent
        and node.parent.end_byte == end
        and node.parent.start_byte >= definition.span.start
        and node.parent.parent
    ):
        node = node.parent
    return node


def _properties(file: File, piece: Piece) -> list[Syntax]:
    """The statements that only describe a component, such as `Button.displayName = "Button"`."""
    described = re.compile(
        rf"{re.escape(piece.definitions[0].name)}\.(?:displayName|propTypes|defaultProps)\s*="
    )
    return [each for each in parts(file.root) if file.path == piece.path and described.match(text(each))]


def _lines_outside(file: File, word: str, spans: list[tuple[int, int]]) -> set[int]:
    """The lines that spell a word outside these spans. A line may hold code that goes and code that stays."""
    found = re.finditer(rb"(?<!\w)%s(?!\w)" % re.escape(word.encode()), file.source)
    outside = (e.start() for e in found if not any(start <= e.start() < end for start, end in spans))
    return {file.span(at, at + 1).line for at in outside}


def _joins_lines(node: Syntax) -> bool:
    """Whether the statement after it would continue the one before, for want of a semicolon."""
    before, after = node.prev_named_sibling, node.next_named_sibling
    while before and (before.is_extra or before.type.endswith("function_declaration")):
        before = before.prev_named_sibling
    while after and after.is_extra:
        after = after.next_named_sibling
    return bool(before and not text(before).endswith(";") and text(after).startswith(("(", "[", "`")))


class JavaScriptRemover:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    def _files(self, draft: Draft, word: str) -> list[File]:
        paths = draft.having(next(iter(re.findall(r"[^\W\d]\w*", word)), word))
        return [file for path in paths if isinstance(file := draft.open(path), File)]

    def obstacles(self, piece: Piece, going: Going) -> Iterator[Obstacle]:
        file, definition = self._draft.parsed(piece.path), piece.definitions[0]
        assert isinstance(file, File)
        node, code = _node(file, definition), file.code(definition.span)
        if node.parent is None or node.parent.type not in _HOLDERS:
            yield Obstacle("it is part of a larger expression")
        elif node.parent.type in _HOLDERS[:2] and _joins_lines(node):
            yield Obstacle("the statements around it would join, for want of a semicolon")
        elif node.parent.type == "object" and (found := naming(node.parent)):
            listing = re.compile(rf"(?:\.keys\(|\bin )\s*(?:[\w$]+\.)?{re.escape(found.name)}\b")
            for other in (e for e in self._files(self._draft, found.name) if listing.search(code_of(e))):
                yield Obstacle(f"{other.path} reads the keys of its object", is_doubt=True)
        elif re.match(r"(?:await )?(?:t\.)?[xf]?(?:it|test|specify)\b[.(]", code):
            return
        elif node.parent.type == "class_body":
            yield from self._class_obstacles(file, piece, node.parent, going)
        is_default = piece.word == "default" or re.search(
            rf"(?:export default|module\.exports =)[\w\s]* {re.escape(piece.word)}\b", file.text
        )
        for importer in self._importers(self._draft, piece.path) if is_default else ():
            yield Obstacle(f"{importer} imports its file")
        if piece.word not in ("default", "constructor"):
            is_member = node.parent is not None and (
                node.parent.type in _HOLDERS[2:] or re.match(r"[\w$]+\.", code)
            )
            yield from self._mentions(piece, going, bool(is_member))

    def _class_obstacles(self, file: File, piece: Piece, body: Syntax, going: Going) -> Iterator[Obstacle]:
        """A class that stays keeps its constructor, and whatever an outside interface may ask for."""
        name, head = (
            piece.definitions[0].name.split(".")[-2:][0],
            file.source[(body.parent or body).start_byte : body.start_byte],
        )
        is_unbuilt = all(
            going.holds(file.path, e.span.line)
            for e in definitions_of(file)
            if e.kind == "function" and e.has_body and body.start_byte < e.span.start < body.end_byte
        )
        if piece.word == "constructor" or (b" implements " in head and is_unbuilt):
            for other in self._files(self._draft, name):
                exempt = {each.line for each in listed_in(other) if each.name == name}
                for line in lines_with(name, code_of(other)):
                    is_own = (
                        other is file and (body.parent or body).start_point[0] < line <= body.end_point[0] + 1
                    )
                    if not ((is_own and is_unbuilt) or line in exempt or going.holds(other.path, line)):
                        yield Obstacle(f"{other.path}:{line} names its class")

    def _mentions(self, piece: Piece, going: Going, is_member: bool) -> Iterator[Obstacle]:
        draft, word = self._draft, piece.word.lstrip("#$")
        files = self._files(draft, word)
        staying = {
            file.path: [
                e
                for e in definitions_of(file)
                if last_name(e) == piece.word and e.has_body and not going.holds(file.path, e.span.line)
            ]
            for file in files
        }
        for path in (each for each in draft.having(word) if each not in staying):
            for line in lines_with(word, draft.open(path).text):
                yield Obstacle(f"{path}:{line} may refer to it by name", is_doubt=True)
        for file in files:
            listed = [each for each in listed_in(file) if each.name == piece.word]
            own = [each for each in listed if self._is_of(each, file, piece, any(staying.values()))]
            is_other = file.path != piece.path and not own and (listed or staying[file.path])
            if is_other and not is_member:
                continue
            is_editable = not draft.why_not_editable(file.path)
            spans = [each.node.byte_range for each in own if each.bound == each.name and is_editable]
            for other in going.by_path.get(file.path, ()):
                spans += [(e.span.start, e.span.end) for e in other.definitions] or [(0, len(file.source))]
            exempt = {each.span.line for each in (*staying[file.path], *self._overloads(file, piece))}
            for each in _properties(file, piece):
                exempt.update(range(each.start_point[0] + 1, each.end_point[0] + 2))
            for line in sorted(set(lines_with(word, code_of(file))) & _lines_outside(file, word, spans)):
                if line not in exempt:
                    # Only the call graph can tell a method from its namesakes.
                    yield Obstacle(
                        f"{file.path}:{line} names it", is_doubt=is_member and any(staying.values())
                    )

    def _overloads(self, file: File, piece: Piece) -> list[Definition]:
        own = definitions_of(file) if file.path == piece.path else []
        return [each for each in own if each.name == piece.definitions[0].name and not each.has_body]

    def _is_of(self, listed: Listed, file: File, piece: Piece, has_namesakes: bool) -> bool:
        """Whether an imported or exported name is that of the piece."""
        if file.path == piece.path:
            return not listed.source
        return not has_namesakes or _stem(listed.source) == _stem(piece.path)

    def _importers(self, draft: Draft, path: str) -> list[str]:
        named = re.compile(rf"""[/"'`]{re.escape(_stem(path))}(?:/index)?(?:\.\w+)?/?["'`\s]""")
        others = draft.having(next(iter(re.findall(r"[^\W\d]\w*", _stem(path))), ""))
        beside = (
            each for each in draft.files if "index." in path and each.startswith(posixpath.dirname(path))
        )
        upward = [
            each for each in beside if re.search(r"""["']\.\.?/?(?:index\S*)?["']""", draft.open(each).text)
        ]
        return [
            each
            for each in (*upward, *(p for p in others if named.search(draft.open(p).text)))
            if each != path
        ]

    def remove(self, pieces: list[Piece], draft: Draft) -> None:
        spans: dict[str, set[tuple[int, int]]] = defaultdict(set)
        for piece in pieces:
            file = self._draft.parsed(piece.path)
            assert isinstance(file, File)
            spans[piece.path].update(each.byte_range for each in _properties(file, piece))
            for span in (each.span for each in (*piece.definitions, *self._overloads(file, piece))):
                spans[piece.path].add(
                    (span.start, span.end + (file.source[span.end : span.end + 1] in (b",", b";")))
                )
        for path, own in spans.items():
            draft.splice(path, cut(draft.open(path), own))
        touched = dict.fromkeys(spans)
        for piece in pieces:
            files = self._files(draft, piece.word)
            has_namesakes = any(each.name == piece.word for file in files for each in definitions_of(file))
            for file in files if "." not in piece.definitions[0].name else ():
                gone = [
                    e
                    for e in listed_in(file)
                    if e.name == piece.word and self._is_of(e, file, piece, has_namesakes)
                ]
                if gone and not draft.why_not_editable(file.path):
                    draft.splice(file.path, drop(file, gone, self._acts_on_loading))
                    touched[file.path] = None
        for path in touched:
            while self._tidy(draft, path):
                pass
        for path in touched:
            if self._is_spent(draft, path) and not self._importers(draft, path):
                draft.delete(path)
            elif path.endswith(TYPESCRIPT) and not bare(draft.parsed(path).text).strip():
                draft.splice(path, [Splice(0, 0, "export {};\n")])  # TypeScript imports only a module.

    def _acts_on_loading(self, specifier: str) -> bool:
        """Whether a file that an import may mean has a statement that runs, so that the import must stay."""
        named = self._by_stem.get(_stem(specifier), []) if not specifier[:1].isalpha() else []
        files = (file for path in named if isinstance(file := self._draft.open(path), File))
        statements = (each for file in files for each in parts(file.root))
        return any(each.type in _ACTS and not _ONLY_DEFINES.match(text(each)) for each in statements)

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path in (each for each in self._draft.files if language_of(each) is JAVASCRIPT):
            paths[_stem(path)].append(path)
        return paths

    def _tidy(self, draft: Draft, path: str) -> bool:
        """Take out one kind of thing that the file used before the edit, and no longer does."""
        file, earlier = draft.parsed(path), self._draft.parsed(path)
        assert isinstance(file, File)

        def is_spare(name: str) -> bool:
            return NAME.findall(code_of(file)).count(name) == 1 < NAME.findall(code_of(earlier)).count(name)

        def is_emptied(each: Definition) -> bool:
            inside = [
                e.name
                for e in definitions_of(earlier)
                if e.kind == "function" and e.name.startswith(f"{each.name}.")
            ]
            is_plain = re.match(
                r"(?:export )?(?:abstract )?class\b", file.code(each.span)
            ) and "static" not in file.code(each.span)
            is_hollow = inside and not any(e.name in inside for e in definitions_of(file))
            return (
                bool(is_plain and is_hollow)
                and draft.having(each.name) == [path]
                and len(lines_with(each.name, code_of(file))) == 1
            )

        suites = [
            found.span() for found in _EMPTY_SUITE.finditer(file.source) if found[0] not in earlier.source
        ]
        classes = [
            (e.span.start, e.span.end) for e in definitions_of(file) if e.kind == "type" and is_emptied(e)
        ]
        imports = [
            each
            for each in listed_in(file)
            if each.is_import and is_spare(each.bound) and each.bound != "React"
        ]
        splices = cut(file, suites or classes) or drop(
            file, [] if path.endswith(COMPONENTS) else imports, self._acts_on_loading
        )
        draft.splice(path, splices)
        return bool(splices)

    def _is_spent(self, draft: Draft, path: str) -> bool:
        """Whether a file has only imports left, or had tests and has none."""

        def has_tests(file: object) -> bool:
            return isinstance(file, File) and any(each.is_test for each in file.functions(True))

        is_emptied = has_tests(self._draft.parsed(path)) and not has_tests(draft.parsed(path))
        return is_emptied or bool(_ONLY_IMPORTS.fullmatch(bare(draft.parsed(path).text)))
