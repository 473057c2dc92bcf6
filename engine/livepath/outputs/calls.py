"""Reads tool calls, in any of the formats, and passes their arguments on as JSON while they arrive."""

import json
import re
from collections.abc import Mapping

from livepath.outputs.event_writer import EventWriter
from livepath.outputs.literals import LiteralReader, literal_json, quoted
from livepath.outputs.reader import NotACall, Reader, Sink, Waiting
from livepath.outputs.schemas import parameter_types, type_names
from livepath.text.markup import CallFormat, Tags
from livepath.text.tools import NAME, Tool, json_value

_IN_STRING = re.compile(r'[^"\\]*')
# Markers begin with < or `, so arguments that were never closed do not swallow them.
_OUTSIDE_STRINGS = re.compile(r'[^"{}\[\]<`]*')
_ID = re.compile(r"[\w-]*")
_SEPARATORS = (",", ";")
_KEY = re.compile(r"[^<>\n]*")
# Models often put a real line break in a string, where JSON wants an escape.
_ESCAPED_CONTROLS = {code: json.dumps(chr(code))[1:-1] for code in range(0x20)}
_KEY_AS_ATTRIBUTE = re.compile(r'name="(?P<key>[^"]*)"(\s+string="(?P<is_string>true|false)")?')
_PYTHON_NAME = re.compile(r"[\w.:/-]*")


class CallReader:
    def __init__(
        self, layout: CallFormat, tools: Mapping[str, Tool], reader: Reader, events: EventWriter
    ) -> None:
        self._layout = layout
        self._tools = tools
        self._reader = reader
        self._events = events

    def read(self, is_bare: bool) -> Waiting[None]:
        """Reads what follows an opener. With none, only the name of a known tool makes it a call."""
        layout, reader = self._layout, self._reader
        yield from reader.skip_each((*layout.before, *layout.start))
        if layout.syntax == "python" and not (yield from reader.next_is("{")):
            yield from self._python_calls(is_bare)
        # Models of every family fall back on JSON objects, alone or in a list.
        elif (yield from reader.skip("[")) or (yield from reader.next_is("{")) or layout.after_name is None:
            yield from self._object(is_bare)
            yield from reader.skip_each(_SEPARATORS)
            while (yield from reader.next_is("{")):
                yield from self._object(is_bare)
                yield from reader.skip_each(_SEPARATORS)
            yield from reader.skip("]")
        else:
            yield from self._named()
        yield from reader.skip_each((*layout.end, *layout.after))
        reader.commit()

    def _object(self, is_bare: bool) -> Waiting[None]:
        """`{"name": ..., "arguments": ...}`, in either order."""
        reader = self._reader
        if not (yield from reader.skip("{")):
            raise NotACall
        name: str | None = None
        arguments: str | None = None  # held until the name is known
        is_sent = False
        while not (yield from reader.skip("}")):
            if is_sent and not (yield from reader.next_is(",")):
                break  # models forget the last brace
            yield from reader.skip(",")
            key = yield from self._string()
            yield from reader.skip(":")
            if key in ("id", "type", "tool_call_id"):
                yield from self._string() if (yield from reader.next_is('"')) else reader.run(_ID)
            elif key in ("name", self._layout.name_key) and name is None:
                name = yield from self._string()
                if not name or (is_bare and name not in self._tools):
                    raise NotACall
            elif key not in ("arguments", "parameters") or is_sent or arguments is not None:
                raise NotACall
            elif name is not None and (yield from reader.next_is("{")):
                yield from self.json_call(name)
                is_sent = True
            else:
                arguments = yield from self._whole_arguments()
        if not is_sent:
            if name is None:
                raise NotACall
            self._whole_call(name, arguments or "{}")
        reader.commit()

    def _named(self) -> Waiting[None]:
        """A name, and then its arguments."""
        layout, reader = self._layout, self._reader
        name = (yield from reader.run(NAME)).strip()
        if layout.id_marker and name not in self._tools:
            name = name.partition(layout.id_marker)[0]
        if len(name.split()) != 1 and name not in self._tools:
            raise NotACall
        if layout.id_marker and (yield from reader.skip(layout.id_marker)):
            yield from reader.run(_ID)
        yield from reader.skip_each(layout.after_name or ())
        if layout.tags and (yield from reader.next_is(layout.tags.key_start)):
            yield from self._tagged_call(name, layout.tags)
        elif (yield from reader.next_is("{")):
            yield from self._literal_call(name) if layout.syntax == "gemma" else self.json_call(name)
        elif layout.end and (yield from reader.next_is(next(filter(str.strip, layout.end)))):
            self._whole_call(name, "{}")
        else:
            raise NotACall

    def _python_calls(self, is_bare: bool) -> Waiting[None]:
        """`name(key=value, ...)`, any number of times."""
        reader = self._reader
        while True:
            name = yield from reader.run(_PYTHON_NAME)
            if not name or (is_bare and name not in self._tools) or not (yield from reader.next_is("(")):
                raise NotACall
            yield from self._literal_call(name)
            if not (yield from reader.skip(",")) or (yield from reader.next_is("]")):
                return

    def _literal_call(self, name: str) -> Waiting[None]:
        self._events.start_call(name)
        try:
            yield from LiteralReader(self._reader, self._events.add_arguments).read(is_call=True)
        finally:
            self._events.end_call()

    def _whole_call(self, name: str, arguments: str) -> None:
        self._events.start_call(name)
        self._events.add_arguments(arguments)
        self._events.end_call()

    def json_call(self, name: str) -> Waiting[None]:
        """Reads a JSON object as the arguments of a call."""
        self._events.start_call(name)
        yield from self._json(self._events.add_arguments)
        self._events.end_call()
        self._reader.commit()

    def _whole_arguments(self) -> Waiting[str]:
        if (yield from self._reader.skip("null")):
            return "{}"
        if not (yield from self._reader.next_is("{")):
            return (yield from self._string())  # JSON inside a string, as in OpenAI's API
        pieces: list[str] = []
        yield from self._json(pieces.append)
        return "".join(pieces)

    def _string(self) -> Waiting[str]:
        pieces: list[str] = []
        if (yield from self._reader.next_is('"')):
            yield from self._json_string(pieces.append)
        value = json_value("".join(pieces))
        if not isinstance(value, str):
            raise NotACall
        return value.encode(errors="replace").decode()  # an escape may be half of a surrogate pair

    def _json(self, sink: Sink) -> Waiting[None]:
        """Reads an object as far as the bracket that closes it."""
        reader, depth = self._reader, 0
        while (character := (yield from reader.peek())) not in ("", "<", "`"):
            if character == '"':
                yield from self._json_string(sink)
            else:
                sink(reader.take(1))
                depth += 1 if character in "{[" else -1
            if depth == 0:
                return
            yield from reader.run(_OUTSIDE_STRINGS, sink)

    def _json_string(self, sink: Sink) -> Waiting[None]:
        reader = self._reader
        sink(reader.take(1))
        while True:
            yield from reader.run(_IN_STRING, lambda text: sink(text.translate(_ESCAPED_CONTROLS)))
            sink(character := reader.take(1))
            if character != "\\":
                return
            yield from reader.peek()
            sink(reader.take(1))

    def _tagged_call(self, name: str, tags: Tags) -> Waiting[None]:
        reader, add = self._reader, self._events.add_arguments
        parameters = self._tools[name].parameters if name in self._tools else {}
        self._events.start_call(name)
        reader.commit()
        add("{")
        separator = ""
        try:
            while (yield from reader.skip(tags.key_start)):
                key = (yield from reader.run(_KEY)).strip()
                attribute = _KEY_AS_ATTRIBUTE.fullmatch(key)
                key = attribute["key"] if attribute else key
                types = parameter_types(parameters, key)
                if attribute and attribute["is_string"]:
                    types = {"string"} if attribute["is_string"] == "true" else set()
                for marker in tags.key_end:
                    if not (yield from reader.skip(marker)):
                        raise NotACall
                add(f"{separator}{quoted(key)}: ")
                separator = ", "
                yield from self._tagged_value(types, tags)
            closers = [*filter(str.strip, self._layout.end)]  # models forget the inner one
            if not (yield from reader.skip(closers[0])) and not (yield from reader.next_is(closers[-1])):
                raise NotACall
            add("}")
        finally:
            self._events.end_call()

    def _tagged_value(self, types: set[str], tags: Tags) -> Waiting[None]:
        reader, add = self._reader, self._events.add_arguments
        if tags.padding and (yield from reader.peek()) == tags.padding:
            reader.take(1)
        ends: tuple[str, ...] = (tags.padding + tags.value_end, tags.value_end)
        if tags.verbatim and (yield from reader.is_at(tags.verbatim[0])):
            reader.take(len(tags.verbatim[0]))
            ends = (tags.verbatim[1] + tags.value_end,)
        if types == {"string"}:
            add('"')
            end = yield from reader.until(ends, lambda text: add(quoted(text)[1:-1]))
            add('"' if end else "")
        else:
            pieces: list[str] = []
            yield from reader.until(ends, pieces.append)
            add(_coerced("".join(pieces), types))
        reader.commit()


def _coerced(text: str, types: set[str]) -> str:
    """JSON for an unquoted value: the type that its schema allows, if it reads as one, or else a string."""
    literal = text.strip()
    if json_value(literal) is ...:  # some templates teach Python's spellings
        literal = literal_json(literal) or literal
    readings = type_names(json_value(literal)) - {"string"}
    return literal if (readings & types if types else readings) else quoted(text)
