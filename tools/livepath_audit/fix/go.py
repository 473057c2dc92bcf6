"""Removes Go functions, and then the imports, types and files that only they needed."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from livepath_audit.fix.draft import Draft, lines_with
from livepath_audit.fix.go_imports import tidy_imports
from livepath_audit.fix.mentions import code_of, definitions_of, last_name
from livepath_audit.fix.pieces import Going, Obstacle, Piece, cut
from livepath_audit.syntax.go.file import File
from livepath_audit.syntax.go.grammar import bare, package_name


class GoRemover:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    def obstacles(self, piece: Piece, going: Going) -> Iterator[Obstacle]:
        draft, word = self._draft, piece.word
        owner = piece.definitions[0].name.rpartition(".")[0]
        # Only its own package can name what is not exported, in Go or in assembly.
        paths = [
            path
            for path in draft.having(word)
            if word[:1].isupper()
            or (
                posixpath.dirname(path) == posixpath.dirname(piece.path)
                and path.endswith((".go", ".s", ".c"))
            )
        ]
        files = [file for path in paths if isinstance(file := draft.open(path), File)]
        namesakes = [
            each
            for file in files
            for each in definitions_of(file)
            if last_name(each) == word and not going.holds(file.path, each.span.line)
        ]
        if owner and self._may_implement(owner, any(not each.has_body for each in namesakes), going):
            yield Obstacle(f"{owner} may need it to implement an interface")
        if any(each.public for each in piece.nodes) and self._is_offered(posixpath.dirname(piece.path)):
            yield Obstacle("its package is documented for other modules to use", is_doubt=True)
        for path in paths:
            file = draft.open(path)
            if not isinstance(file, File):
                lines = lines_with(word, file.text)
                yield from (
                    Obstacle(f"{path}:{line} may refer to it by name", is_doubt=True) for line in lines
                )
                continue
            # Where other methods have the name, only the call graph and the compiler can tell them apart.
            if not (namesakes and owner):
                lines = (
                    lines_with(word, code_of(file)) if owner else self._naming(piece, file, bool(namesakes))
                )
                yield from (Obstacle(f"{path}:{e} names it") for e in lines if not going.holds(path, e))

    def _naming(self, piece: Piece, file: File, has_namesake: bool) -> list[int]:
        """The lines that name a package's function."""
        home = self._draft.parsed(piece.path)
        assert isinstance(home, File)
        package = package_name(home.root)
        is_beside = posixpath.dirname(file.path) == posixpath.dirname(piece.path)
        if not ((is_beside and package_name(file.root) == package) or '. "' in file.text):
            use = re.compile(
                rf"(?<![\w.]){package}\.{piece.word}\b" if has_namesake else rf'[."]{piece.word}\b'
            )
        elif has_namesake:  # As a call or a value, and not as a declaration, a field or a key.
            use = re.compile(rf"(?:[=(,{{:]|return) *{piece.word} *(?:[(),}}]|$)|^\t+{piece.word},$")
        else:
            return lines_with(piece.word, code_of(file))
        return [number for number, line in enumerate(code_of(file).split("\n"), 1) if use.search(line)]

    def _is_offered(self, folder: str) -> bool:
        """Whether a package has examples for its users, or a README shows how to import it."""
        draft = self._draft
        tests = (p for p in draft.files if p.endswith("_test.go") and posixpath.dirname(p) == folder)
        imported = re.compile(rf'(?m)^(?:import|\s) *(?:\w+ )?"\w+\.\w+/\S*{re.escape(folder)}"')
        readmes = (p for p in draft.files if posixpath.basename(p).lower() == "readme.md")
        return any("func Example" in draft.open(p).text for p in tests) or any(
            imported.search(draft.open(p).text) for p in readmes
        )

    def _may_implement(self, owner: str, is_required: bool, going: Going) -> bool:
        """Whether the type is asserted to fit an interface, or is used where one requires the method."""
        for path in self._draft.having(owner):
            if isinstance(file := self._draft.open(path), File):
                for line in (
                    each for each in lines_with(owner, code_of(file)) if not going.holds(path, each)
                ):
                    code = file.lines[line - 1]
                    is_declaration = re.match(rf"(?:type\s|\t){owner}\b[^=(]*$|func \(", code)
                    if re.search(r"(?:^var|^\t) *_ +[\w.]+", code) or (is_required and not is_declaration):
                        return True
        return False

    def remove(self, pieces: list[Piece], draft: Draft) -> None:
        spans: dict[str, set[tuple[int, int]]] = defaultdict(set)
        for piece in pieces:
            spans[piece.path].update((each.span.start, each.span.end) for each in piece.definitions)
        for path, own in spans.items():
            draft.splice(path, cut(draft.open(path), own))
        for path in spans:
            draft.splice(path, cut(draft.open(path), self._unused_types(draft, path)))
            tidy_imports(self._draft, draft, path)
            file, folder = draft.parsed(path), posixpath.dirname(path)
            is_empty = (
                re.fullmatch(r"\s*package\s+\w+\s*", bare(file.text)) and "// Package " not in file.text
            )
            has_others = any(
                p != path and p.endswith(".go") and posixpath.dirname(p) == folder for p in draft.files
            )
            is_imported = any(
                f'/{folder}"' in draft.open(p).text for p in draft.having(posixpath.basename(folder))
            )
            if is_empty and (has_others or not is_imported):
                draft.delete(path)

    def _unused_types(self, draft: Draft, path: str) -> Iterator[tuple[int, int]]:
        file, before = draft.parsed(path), code_of(self._draft.parsed(path))
        for each in definitions_of(file):
            is_last = len(lines_with(each.name, code_of(file))) == 1 < len(lines_with(each.name, before))
            if each.kind == "type" and "." not in each.name and is_last and draft.having(each.name) == [path]:
                yield each.span.start, each.span.end
