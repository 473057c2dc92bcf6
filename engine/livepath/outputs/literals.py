"""Translates arguments that are not JSON into JSON, while they arrive.

Python's `(city="Paris", days=[1, None])` and Gemma's `{city:<|"|>Paris<|"|>,days:[1,null]}` differ from JSON
only in their brackets, keys, quotes and constants, so one reader takes all three, in any mixture.
"""

import json
import re
import sys
from typing import NamedTuple

from livepath.outputs.reader import NotACall, Reader, Sink, Waiting
from livepath.text.markup import GEMMA_QUOTE
from livepath.text.tools import json_value

_QUOTES = ('"""', "'" * 3, '"', "'")
_IN_STRING = re.compile(r"""[^"'\\]*""")
_BARE_KEY = re.compile(r"""[^:=,{}\[\]()<"']*""")
_BARE_VALUE = re.compile(r"""[^,{}\[\]()<"']*""")
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_ESCAPES = dict(zip("\\'\"/abfnrtv", "\\'\"/\a\b\f\n\r\t\v", strict=True)) | {"\n": ""}
_HEX_ESCAPE = re.compile(r"x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}")
_IN_HEX_ESCAPE = re.compile(r"[xuU0-9a-fA-F]*")
# LFM2.5's templates do not escape the quotes in an argument, so one ends it only before the next argument,
# the next call or the end of the calls.
_AFTER_ARGUMENT = re.compile(r"\s*(,\s*[\w.$@-]+\s*=|,?\s*\)\s*(,?\s*([\]<]|$)|,\s*[\w.:/-]+\s*\())")
_BETWEEN_ARGUMENTS = re.compile(r"[\s\w,.:/$@)-]*")
_LONGEST_LOOK = 200


class _Container(NamedTuple):
    closer: str
    has_keys: bool


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def literal_json(text: str) -> str | None:
    """JSON for a Python constant, list or dictionary, or None if the text is anything else."""
    if not text.startswith(("[", "{")):
        return _CONSTANTS.get(text)
    reader, pieces = Reader(), list[str]()
    reader.add(text, last=True)
    try:
        next(LiteralReader(reader, pieces.append, takes_bare_words=False).read(is_call=False), None)
    except NotACall:
        return None
    return None if reader.take(1) else "".join(pieces)


class LiteralReader:
    def __init__(self, reader: Reader, sink: Sink, takes_bare_words: bool = True) -> None:
        self._reader = reader
        self._sink = sink
        self._takes_bare_words = takes_bare_words

    def read(self, is_call: bool) -> Waiting[None]:
        """Reads from an opening bracket to the one that closes it. A call's parentheses hold keys."""
        reader = self._reader
        stack: list[_Container] = []
        while True:
            yield from reader.next_is("")
            is_first = (opener := (yield from reader.peek())) in ("{", "[", "(")
            if is_first:
                reader.take(1)
                stack.append(_Container("}])"["{[(".index(opener)], opener == "{" or (is_call and not stack)))
                self._send("{" if stack[-1].has_keys else "[")
            else:
                yield from self._scalar(is_argument=stack == [_Container(")", True)])
            has_comma = yield from reader.skip(",")
            while (yield from reader.skip(stack[-1].closer)):
                self._send("}" if stack.pop().has_keys else "]")
                if not stack:
                    return
                is_first, has_comma = False, (yield from reader.skip(","))
            if not is_first and not has_comma:
                raise NotACall
            self._send("" if is_first else ", ")
            if stack[-1].has_keys:
                yield from self._key()

    def _send(self, text: str) -> None:
        self._sink(text)
        self._reader.commit()

    def _send_in_string(self, text: str) -> None:
        self._send(quoted(text)[1:-1])

    def _key(self) -> Waiting[None]:
        reader = self._reader
        if not (yield from self._string(is_argument=False)):
            self._send(quoted((yield from reader.run(_BARE_KEY)).strip()))
        if not (yield from reader.skip(":")) and not (yield from reader.skip("=")):
            raise NotACall
        self._send(": ")

    def _scalar(self, is_argument: bool) -> Waiting[None]:
        if (yield from self._string(is_argument)):
            return
        word = (yield from self._reader.run(_BARE_VALUE)).strip()
        literal = _CONSTANTS.get(word, word)
        if json_value(literal) is not ...:
            self._send(literal)
        elif word and self._takes_bare_words:
            self._send(quoted(word))
        else:
            raise NotACall

    def _string(self, is_argument: bool) -> Waiting[bool]:
        """Reads a string, if one is next."""
        reader = self._reader
        for quote in (GEMMA_QUOTE, *_QUOTES):
            if (yield from reader.skip(quote)):
                break
        else:
            return False
        self._send('"')
        if quote == GEMMA_QUOTE:  # nothing is escaped inside it
            is_closed = bool((yield from reader.until([quote], self._send_in_string)))
        else:
            is_closed = yield from self._until_quote(quote, is_argument)
        if not is_closed:
            raise NotACall
        self._send('"')
        return True

    def _until_quote(self, quote: str, is_argument: bool) -> Waiting[bool]:
        reader = self._reader
        while True:
            yield from reader.run(_IN_STRING, self._send_in_string)
            if (yield from reader.is_at(quote)):
                reader.take(len(quote))
                if not is_argument:
                    return True
                if _AFTER_ARGUMENT.match((yield from reader.ahead(_BETWEEN_ARGUMENTS, _LONGEST_LOOK))):
                    return True
                self._send_in_string(quote)
            elif (character := reader.take(1)) == "\\":
                yield from self._escape()
            elif character:
                self._send_in_string(character)
            else:
                return False

    def _escape(self) -> Waiting[None]:
        """Reads what follows a backslash. As in Python, one that begins no escape stands for itself."""
        reader = self._reader
        if (yield from reader.peek()) in _ESCAPES:
            self._send_in_string(_ESCAPES[reader.take(1)])
            return
        found = _HEX_ESCAPE.match((yield from reader.ahead(_IN_HEX_ESCAPE, len("U0010ffff"))))
        if found and (code := int(found[0][1:], 16)) <= sys.maxunicode:
            reader.take(len(found[0]))
            self._send(json.dumps(chr(code))[1:-1])  # still escaped, since it may be half of a surrogate pair
        else:
            self._send_in_string("\\")
