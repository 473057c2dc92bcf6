"""What the standard library and the modelled packages do with their arguments."""

import re
from functools import partial

from livepath_audit.analysis.facts import UNKNOWN
from livepath_audit.analysis.javascript.flow.builtins import ADDS, Builtins
from livepath_audit.analysis.javascript.flow.schemas import CHECKS_ENVIRONMENT
from livepath_audit.analysis.javascript.flow.settings import Settings
from livepath_audit.analysis.javascript.flow.values import (
    ANY_KEY,
    ANYTHING,
    CHECKED_ENVIRONMENT,
    MAYBE_OPTIONS,
    OPTIONS,
    OUTSIDE,
    PACKAGE,
    PRIMITIVE,
    SOME_PRIMITIVE,
    At,
    Call,
    Function,
    Level,
    Obj,
    Outside,
    Ref,
    Value,
    fixed,
    primitive,
    vague,
)
from livepath_audit.analysis.javascript.models import Model, model_of
from livepath_audit.analysis.native.graph import Graph
from livepath_audit.syntax.javascript.grammar import parameter_name, parameters_of
from livepath_audit.syntax.native.nodes import Syntax, words

# The globals and Node modules whose members have a meaning here. Those of the first kind only compute.
_ONLY_COMPUTE = words("console Math Number String Boolean Date RegExp Symbol parseInt parseFloat path assert")
_NAMESPACES = _ONLY_COMPUTE | words(
    "Object Array Promise JSON Reflect Map Set WeakMap WeakSet process util Bun"
)
WINDOWS = words("window globalThis self global")
_ENVIRONMENTS = ("process.env", "import.meta.env", "Bun.env")
_LOOKS_ONLY = words(
    "Object.keys Object.hasOwn Object.is Object.isFrozen Object.getOwnPropertyNames Array.isArray "
    "Reflect.has Reflect.ownKeys util.inspect util.format util.isDeepStrictEqual JSON.stringify"
)
_RETURN_FIRST = words(
    "Object.freeze Object.seal Object.preventExtensions Promise.resolve Promise.all util.deprecate"
)
# An outside function with such a name stores or sends what it is given, and calls no method of it.
_ONLY_KEEPS = re.compile(
    r"push|unshift|add|set|splice|concat|has|includes|indexOf|delete|get|map|flatMap|filter"
    r"|forEach|find\w*|reduce|some|every|sort|emit|on|once|addEventListener|dispatch|resolve|reject|next|cb|callback"
    r"|done|json|send|render|status|write|save|insert|update|remove|persist|log|info|warn|error|debug|trace"
    r"|assign|createContext|ref|reactive|provide|validate|\w*Error|\w*Exception|all\w*"
)
# So do React's hooks and setters. As methods of another object, such names install a plug-in.
_HOOK_OR_SETTER = re.compile(r"(?:use|set)[A-Z]\w*")
_OF_REACT = re.compile(r"set(?:State|Timeout|Interval)|use(?:State|Ref|Reducer|\w*Effect|ImperativeHandle)")
_LISTS_STRINGS = words("Object.keys Object.getOwnPropertyNames Reflect.ownKeys")
_NAMES_OPTIONS = re.compile(r"(?i)opt|arg[sv]|flag|conf|setting|param|^\w$|\.\.\.")


def _checked(given: Ref) -> Ref:
    is_environment = isinstance(given.thing, Outside) and given.thing.name in _ENVIRONMENTS
    return Ref(CHECKED_ENVIRONMENT if is_environment else OUTSIDE)


class Library(Builtins):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.settings = Settings(graph)
        # The top-level names of classic scripts, which all the scripts of a page share.
        self.window = Obj("module", "window", "", 0)
        self.script_names: set[str] = set()
        # The properties of literals whose values read the environment.
        self.from_environment: list[tuple[Obj, str, Syntax, At]] = []

    def global_named(self, name: str) -> Value:
        if name in self.script_names:
            return vague(self.field(self.window, name))
        if name in _NAMESPACES or name in WINDOWS:
            return fixed(Outside(name))
        model = model_of(f"global:{name}")
        return fixed(Outside(name, model)) if model else ANYTHING

    def package(self, specifier: str) -> Value:
        """What an import from outside the tree gives."""
        name = specifier.removeprefix("node:").removesuffix("/strict")
        if name in ("process", "util", "path", "assert"):
            return fixed(Outside(name))
        model = model_of(name)
        return fixed(Outside("default", model) if model else PACKAGE)

    def outside_member(self, outside: Outside, name: str, at: At) -> Value:
        own = outside.name
        if outside is PRIMITIVE:
            return SOME_PRIMITIVE
        if own in _ENVIRONMENTS and name != ANY_KEY:
            return primitive(self.settings.variable(name))
        if outside is CHECKED_ENVIRONMENT:
            is_result = name in ("data", "value")
            return fixed(outside) if is_result else Value(ANYTHING.cell, self.settings.checked_variable(name))
        if own.startswith("<options") and (term := self.settings.option(own, name)) is not None:
            return Value(ANYTHING.cell, term)
        if own in WINDOWS and not outside.model:
            return self.global_named(name)
        if (own in _NAMESPACES or own == "import.meta") and not outside.model:
            return fixed(outside if name == "default" else Outside(f"{own}.{name}"))
        if outside is not PACKAGE and own != "default":
            self.name_is_used(name, at)
        if outside.model:
            if name in outside.model.options:
                return fixed(OPTIONS)
            return fixed(Outside(name if name in outside.model.names else "", outside.model))
        return fixed(outside) if own.startswith("<options") and name == "values" else ANYTHING

    def call_outside(self, outside: Outside, call: Call) -> None:
        result = (
            self._modelled(outside, outside.model, call) if outside.model else self._standard(outside, call)
        )
        if result is None:
            self._hand_over(outside, call)
            result = self._unmodelled_result(outside, call)
        self.assign(call.result, vague(result), call.at)

    def _hand_over(self, outside: Outside, call: Call) -> None:
        is_hook = (_OF_REACT if call.receiver else _HOOK_OR_SETTER).fullmatch(call.name)
        is_kept = call.is_element or outside is PRIMITIVE or is_hook or _ONLY_KEEPS.fullmatch(call.name)
        for each in call.given:
            self.escape(each, call.at, Level.KEPT if is_kept else Level.GIVEN)
            if call.name in ADDS and outside is not PRIMITIVE:
                self.lodged.append((each, call.at))

    def _unmodelled_result(self, outside: Outside, call: Call) -> Value:
        if outside is PRIMITIVE:
            is_list = call.name in ("split", "match", "matchAll", "exec")
            return self._collected(call, SOME_PRIMITIVE) if is_list else SOME_PRIMITIVE
        if outside == OPTIONS or call.name in ("opts", "optsWithGlobals", "parseArgs"):
            return fixed(OPTIONS)
        if call.name == "createEnv":
            return fixed(CHECKED_ENVIRONMENT)
        if call.name in CHECKS_ENVIRONMENT and not outside.model:
            result = self.variable()
            self.watch(call.argument(0), lambda ref: self.add(result.cell, _checked(ref)))
            # With an argument of which nothing is known, the result is from outside too.
            self._exposed_fields.append(result)
            return result
        return fixed(Outside("", outside.model)) if outside.model else ANYTHING

    def _modelled(self, outside: Outside, model: Model, call: Call) -> Value | None:
        name, first, at = outside.name, call.argument(0), call.at
        if name in model.builds:
            return self._holder(model, call, call.given)
        if name in model.parses:
            self._escape_all(call.given, at)
            return fixed(Outside("<options of any name>"))
        if name in model.actions:
            for each in call.given:
                self.watch(each, partial(self._run_action, at))
            return fixed(Outside("", model))
        if name in model.wraps or name in model.computes or name in model.loads:
            # The second argument of a hook lists what it depends on.
            self._escape_all([] if name.startswith("use") else call.given[1:], at)
            result = first if name in model.wraps else self.call_back(first, [], at)
            return (
                self.union([result, self.load(result, "default", at)], UNKNOWN)
                if name in model.loads
                else result
            )
        return None

    def _run_action(self, at: At, ref: Ref) -> None:
        if isinstance(ref.thing, Function):
            names = map(parameter_name, parameters_of(ref.thing.syntax))
            given = [fixed(OPTIONS if _NAMES_OPTIONS.search(each) else MAYBE_OPTIONS) for each in names]
            self.invoke(Call(at, "", given, self.variable(), more=fixed(OPTIONS)), None, ref)
        else:
            self.escape_ref(at, Level.GIVEN, "", ref)

    def _standard(self, outside: Outside, call: Call) -> Value | None:
        name, first, at = outside.name, call.argument(0), call.at
        if name in _LOOKS_ONLY or name.partition(".")[0] in _ONLY_COMPUTE:
            takes_callback = (
                name in ("JSON.stringify", "assert.throws", "assert.rejects") or "doesNot" in name
            )
            self._escape_all(call.given[name == "JSON.stringify" :] if takes_callback else [], at)
            return self._collected(call, SOME_PRIMITIVE) if name in _LISTS_STRINGS else SOME_PRIMITIVE
        if name in _RETURN_FIRST:
            return self.union([first, SOME_PRIMITIVE], UNKNOWN)
        match name:
            case "Set" | "WeakSet" | "Array.from":
                items = self.elements(first, at)
                mapped = self.call_back(call.argument(1), [items, SOME_PRIMITIVE], at)
                return self._collected(call, self.union([items, mapped], UNKNOWN))
            case "Map" | "WeakMap" | "Object.fromEntries":
                items = self.elements(self.elements(first, at), at)
                return self._collected(call, items, "plain" if "." in name else "map")
            case "Object.values":
                return self._collected(call, self.load_any(first, at))
            case "Object.entries":
                items = self.union([self.load_any(first, at), SOME_PRIMITIVE], UNKNOWN)
                return self._collected(call, self.array_of(items, at))
            case "Object.assign" | "Object.setPrototypeOf":
                self.watch(first, partial(self._copy_into, call))
                return first
            case "Object.create" if len(call.given) == 1:
                self.watch(first, lambda each: self.inherit(self._made(call, "prototype"), each, at))
                return fixed(self._made(call, "prototype"))
            case "util.inherits":
                self.put(first, "super_", call.argument(1), at)
                self.put(
                    self.load(first, "prototype", at),
                    "__proto__",
                    self.load(call.argument(1), "prototype", at),
                    at,
                )
                return SOME_PRIMITIVE
            case "Promise":
                resolver = self._made(call, "resolver")
                self.call_back(first, [fixed(resolver), ANYTHING], at)
                return self.union([self.field(resolver, ANY_KEY), SOME_PRIMITIVE], UNKNOWN)
            case "Object.defineProperty" | "Object.defineProperties":
                self._escape_all(call.given[1:], at)
                self.watch(first, partial(self._open_up, call))
                return first
        return None

    def _copy_into(self, call: Call, target: Ref) -> None:
        for source in call.given[1:]:
            if isinstance(obj := target.thing, Obj) and obj.kind != "holder":
                self.watch(source, partial(self.inherit, obj, at=call.at, is_hidden=False))
            else:
                self.escape(source, call.at, Level.KEPT)

    def _open_up(self, call: Call, target: Ref) -> None:
        """A descriptor is not followed, so the property that it defines may hold anything."""
        key = getattr(call.argument(1).term, "value", None)
        if key == "__esModule":
            return
        self.put(fixed(target.thing), key if isinstance(key, str) else ANY_KEY, ANYTHING, call.at)
        self.escape_ref(call.at, Level.KEPT, "", target)
