"""Deletes a call whose result types cannot be written where it stands. These mutants need Go 1.18."""

from livepath_audit.syntax.go.templates import Signature
from livepath_audit.syntax.native.mutants import Edit, Tree, Variant, edit
from livepath_audit.syntax.native.nodes import Syntax, field, parts, text

# The compiler works the types out. The stub gives back one of the inputs if it has the first result's type.
_HELPERS = """; import auditreflect "reflect";
func auditStubKEY[F any](callee F, inputs ...int) F {
    kind := auditreflect.TypeOf(&callee).Elem();
    return auditreflect.MakeFunc(kind, func(given []auditreflect.Value) (results []auditreflect.Value) {
        for at := 0; at < kind.NumOut(); at++ {
            result := auditreflect.Zero(kind.Out(at));
            if result.Kind() == auditreflect.Ptr {
                result = auditreflect.New(result.Type().Elem()).Convert(result.Type())
            };
            results = append(results, result)
        };
        for _, at := range inputs {
            if at < len(given) && kind.In(at) == kind.Out(0) && given[at].Kind() != auditreflect.Bool {
                results[0] = given[at];
                break
            }
        };
        return
    }).Interface().(F)
};
func auditPassKEY[T any](value T, _ func()) T { return value };
func auditZero1KEY[A any](A) (a A) { return };
func auditZero2KEY[A, B any](A, B) (a A, b B) { return }"""
_STILL_RUNS = "The generic function still runs, and only its result is dropped."


def stubs(tree: Tree, root: Syntax, call: Syntax, generic: Signature | None, key: str) -> list[Variant]:
    """`generic` is the callee's signature, if its type arguments are left to be inferred."""
    heads = [each for each in parts(root) if each.type in ("package_clause", "import_declaration")]
    added = " ".join(_HELPERS.replace("KEY", key).split())  # On one line, so that no other line moves.
    helpers = [Edit(tree, *each.byte_range, lambda code: code + added) for each in heads[-1:]]
    arguments = parts(field(call, "arguments")) if call.type == "call_expression" else parts(call)[1:]

    def variant(node: Syntax, template: str) -> Variant:
        return Variant([*helpers, edit(tree, node, template)], "", "neutral")

    if generic is None:
        inputs = "".join(f", {at}" for at, each in enumerate(arguments) if not each.type.endswith("literal"))
        callee = call.start_byte, (field(call, "type_arguments") or parts(call)[0]).end_byte
        stub = Edit(tree, *callee, lambda code: f"auditStub{key}({code}{inputs})")
        return [Variant([*helpers, stub], "", "neutral")]
    given = zip(arguments, generic.parameters, strict=False)
    passed = [text(e) for e, kind in given if (kind,) == generic.results and not e.type.endswith("literal")]
    escaped = (each.replace("{", "{{").replace("}", "}}") for each in passed[:1])
    return [
        *(
            variant(call, f"auditPass{key}({e}, func() {{{{ {{0}} }}}})")._replace(stand_in="argument")
            for e in escaped
        ),
        variant(call, f"auditZero{len(generic.results)}{key}({{0}})")._replace(caveat=_STILL_RUNS),
    ]
