"""Composite literals: structs, slices and maps."""

from livepath_audit.analysis.facts import OBJECT
from livepath_audit.analysis.go.model import ANY, BASIC, Container, Foreign, Named, Type, Value
from livepath_audit.analysis.go.program import element_of
from livepath_audit.analysis.go.walk.expressions import Expressions, typed
from livepath_audit.analysis.native import graph
from livepath_audit.analysis.native.graph import Target
from livepath_audit.syntax.native.nodes import Syntax, field, first_part, parts, text


class Literals(Expressions):
    def on_composite_literal(self, syntax: Syntax) -> Value:
        written = field(syntax, "type")
        if written and written.type in ("array_type", "implicit_length_array_type"):
            self.program.zero(field(written, "element"), self.file, self.types, self.place)
        return self._literal(field(syntax, "body"), self.type_of(written))

    def _element(self, syntax: Syntax, wanted: Type) -> Value:
        inner = first_part(syntax) if syntax.type == "literal_element" else syntax
        if inner and inner.type == "literal_value":
            return self.descend(inner, lambda body: self._literal(body, wanted)) or typed(wanted)
        # A third party that is given a `[]any{...}` is given what that holds.
        is_list = inner and inner.type == "composite_literal" and isinstance(wanted, Foreign)
        if is_list and text(field(inner, "type")) in ("[]any", "[]interface{}"):
            items = Container(wanted, BASIC)
            return self.descend(field(inner, "body"), lambda body: self._literal(body, items)) or typed(items)
        return self.held(inner)

    def _literal(self, body: Syntax | None, kind: Type) -> Value:
        """The functions in a slice, a map or an outside struct stay with its value."""
        under, targets = self.program.under(kind), list[Target]()
        if isinstance(under, Named):
            self._fill(under, parts(body))
            return typed(kind, OBJECT)
        for each in parts(body):
            *keys, item = parts(each) if each.type == "keyed_element" else [each]
            pairs = [(item, element_of(under))]
            if keys and isinstance(under, Container):  # It may leave gaps.
                self.program.zero_of(under.element, self.place)
            # In an outside type, a plain name is more probably a field than a key.
            if keys and (isinstance(under, Container) or not text(keys[0]).isidentifier()):
                pairs.append((keys[0], under.key if isinstance(under, Container) else under))
            for syntax, wanted in pairs:
                value = self._element(syntax, wanted)
                self.convert(value.type, wanted, syntax)
                targets += value.targets
        return graph.Value(OBJECT, kind, targets=tuple(targets))

    def _fill(self, struct: Named, elements: list[Syntax]) -> None:
        left = dict(struct.fields)
        for each in elements:
            *keys, item = parts(each) if each.type == "keyed_element" else [each]
            own = left.pop(text(keys[0]) if keys else next(iter(left), ""), None)
            if own is None:
                self.convert(self.escape_functions(self._element(item, None), item).type, ANY, item)
                continue
            variable = own.variable
            self.assign(
                graph.Value(type=variable.type, variables=(variable,)),
                self._element(item, variable.type),
                item,
            )
        self.program.zero_fields(struct, list(left), self.place)
