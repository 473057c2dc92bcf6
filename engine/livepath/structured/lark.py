"""Writes a GBNF grammar in llguidance's Lark notation, with one rule or lexeme for each node."""

import json
from collections.abc import Mapping

from livepath.structured.gbnf import Character, Choice, Node, Repeat, Sequence, Token, parse
from livepath.structured.lexemes import parser_nodes


def gbnf_to_lark(text: str, token_ids: Mapping[str, int]) -> str:
    return _Writer(parse(text, token_ids)).grammar()


class _Writer:
    def __init__(self, root: Node) -> None:
        self._root = root
        self._parser_nodes = parser_nodes(root)
        self._names: dict[Node, str] = {}
        self._unwritten: list[Node] = []

    def grammar(self) -> str:
        lines = [f"start: {self._mention(self._root)}"]
        while self._unwritten:
            node = self._unwritten.pop()
            lines.append(f"{self._names[node]}: {self._definition(node)}")
        return "\n".join(lines)

    def _mention(self, node: Node) -> str:
        if isinstance(node, Token):
            return f"<[{'^' * node.is_negated}{node.id}]>"
        if isinstance(node, Character):
            return "/[" + "".join(f"\\x{{{first:x}}}-\\x{{{last:x}}}" for first, last in node.ranges) + "]/"
        if isinstance(node, Sequence):
            if len(node.children) == 1:
                return self._mention(node.children[0])
            if node not in self._parser_nodes and (text := _literal(node)) is not None:
                return json.dumps(text)
        if node not in self._names:
            # A name in capitals is a lexeme.
            self._names[node] = f"{'rule' if node in self._parser_nodes else 'LEXEME'}{len(self._names)}"
            self._unwritten.append(node)
        return self._names[node]

    def _definition(self, node: Node) -> str:
        if isinstance(node, Repeat):
            if node.most == 0:
                return '""'
            most = "" if node.most is None else node.most
            return f"{self._mention(node.children[0])}{{{node.least},{most}}}"
        return (" | " if isinstance(node, Choice) else " ").join(map(self._mention, node.children)) or '""'


def _literal(sequence: Sequence) -> str | None:
    text = []
    for item in sequence.children:
        match item:
            case Character(ranges=[(first, last)]) if first == last:
                text.append(chr(first))
            case _:
                return None
    return "".join(text)
