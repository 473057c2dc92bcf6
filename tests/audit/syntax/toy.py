"""A whole language in one module: a corner of the shell, with one statement on each line.

`name() {` opens a function and `}` closes it. A line that ends in `|| exit 1` is a guard, and any other
calls its first word. The code outside all functions is where a program starts.
"""

import re
from functools import cached_property

from livepath_audit.analysis import facts as fact
from livepath_audit.syntax.model import Call, Definition, Guard, Ids, ParsedFile, Rewrite, Span, Splice
from livepath_audit.syntax.tree import MODULE, Function, Node, call

_FUNCTION = re.compile(rb"(?ms)^(\w+)\(\) \{$.*?^\}")
_STATEMENT = re.compile(rb"(?m)^ *((\w+)(?: [^#\n]*[^#\s])?)(?= *(?:#|$))")


class File(ParsedFile):
    COMMENTS_AND_STRINGS = r'(?P<comment>#[^\n]*)|"[^"]*"'

    def _span(self, start, end):
        return Span(start, end, self.source.count(b"\n", 0, start) + 1, self.source.count(b"\n", 0, end) + 1)

    def _statements(self, are_guards):
        for found in _STATEMENT.finditer(self.source):
            span = self._span(*found.span(1))
            owner = next((each.id for each in self.definitions if each.span.holds_line(span.line)), self.path)
            if found[1].endswith(b"|| exit 1") == are_guards:
                yield owner, found[2].decode(), span

    @cached_property
    def definitions(self):
        ids, found = Ids(self.path), _FUNCTION.finditer(self.source)
        named = ((each[1].decode(), self._span(*each.span())) for each in found)
        return [Definition(ids.definition(name), name, "function", span) for name, span in named]

    @cached_property
    def calls(self):
        ids = Ids(self.path)
        return [
            Call(ids.call(owner), owner, word, at, at.line) for owner, word, at in self._statements(False)
        ]

    @cached_property
    def guards(self):
        ids = Ids(self.path)
        return [Guard(ids.guard(owner), owner, "refusal", span) for owner, _, span in self._statements(True)]

    def delete_calls(self, calls):
        return [Rewrite(tuple(Splice(each.span.start, each.span.end, "true") for each in calls))]

    disable_guards = delete_calls

    def functions(self, in_tests):
        def function(owner, name, first, last):
            callees = (
                Node("name", each.callee, each.name_line) for each in self.calls if each.owner == owner
            )
            body = Node("block", "", first, *(call(each, []) for each in callees))
            return Function(name, first, first, last, body, is_test_code=in_tests)

        named = (
            function(each.id, each.name, each.span.line, each.span.end_line) for each in self.definitions
        )
        return [function(self.path, MODULE, 1, len(self.lines)), *named]


def parse(path, source):
    return File(path, source)


def has_roots(units, project):
    return True


def link(units, project, facts):
    for path, file in units.items():
        module = path.removesuffix(".toy")
        nodes = {path: fact.Node(module, path, 1, len(file.lines), "toy", "module")}
        for each in file.definitions:
            nodes[each.id] = fact.Node(
                f"{module}::{each.name}", path, each.span.line, each.span.end_line, "toy"
            )
        facts.nodes += nodes.values()
        facts.roots.append(fact.Root(nodes[path], "main"))
        for each in file.calls:
            if callee := nodes.get(f"{path}::{each.callee}"):
                facts.edges.append(fact.Edge(nodes[each.owner], callee, each.name_line))
        for each in file.guards:
            span = each.span
            facts.guards.append(
                fact.Guard("refusal", nodes[each.owner], span.line, span.end_line, file.code(span))
            )
