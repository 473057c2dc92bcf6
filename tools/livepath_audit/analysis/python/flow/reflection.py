"""Attributes that are reached by computed names: `getattr`, `setattr`, `vars`, `dir` and `eval`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import partial

from msgspec.structs import replace

from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue, Home, Marker
from livepath_audit.analysis.python.engine.partition import UNLIMITED, WIDE, PointsToSet, Values, rule, shared
from livepath_audit.analysis.python.flow import calls, classes, containers, escapes, handoff, loading, types
from livepath_audit.analysis.python.flow.patterns import (
    is_end_of_path,
    listed_names,
    matcher,
    name_listing,
    patterns,
    required_affixes,
    wants_classes,
)
from livepath_audit.analysis.python.flow.state import (
    PROGRAM,
    Flow,
    Frame,
    Handler,
    Site,
    home_of,
    mark,
    when_marked,
)
from livepath_audit.analysis.python.flow.values import (
    DATA,
    NAMESPACE,
    TEXT,
    ClassObject,
    Container,
    External,
    Function,
    Guess,
    Instance,
    Listed,
    ModuleObject,
    Router,
    Super,
    TypeOf,
    subtypes,
)
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.ir import Annotation
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.places import Body, Junction, Token

REFLECTED = "found by reflection"
_PROXIES = ("__getattr__", "__getattribute__")
_ANY_NAME = Junction(PROGRAM, "any mentioned name")
_Holder = Instance | ClassObject | ModuleObject


def handler(dotted: str) -> Handler | None:
    table: dict[str, Handler] = {
        "builtins.getattr": _getattr,
        "builtins.setattr": lambda site: set_attribute(site.arg(0), site, first=1),
        "builtins.object.__setattr__": lambda site: set_attribute(site.arg(0), site, first=1),
        "builtins.object.__getattribute__": _getattr,
        "builtins.globals": lambda site: members_of(ModuleObject(site.frame.module), site),
        "builtins.locals": _locals,
        "builtins.vars": lambda site: _vars(site) if site.args else _locals(site),
        "builtins.eval": _evaluate,
        "builtins.exec": _evaluate,
        "inspect.getmembers": _getmembers,
        "typing.get_type_hints": _hints,
        "inspect.get_annotations": _hints,
        "dataclasses.asdict": _vars,
        "dataclasses.astuple": _vars,
        "operator.attrgetter": _by_name,
        "operator.methodcaller": _by_name,
    }
    return table.get(dotted) or loading.handler(dotted)


def mention_strings(frame: Frame) -> None:
    """A body is reached, and with it the strings that it holds."""
    flow = frame.flow
    for text in frame.code.strings:
        is_dotted = "." in text or ":" in text
        if is_dotted:
            loading.mention(text, frame)
        for name in re.split(r"[.:]", text) if is_dotted else (text,):
            if name in flow.index.member_names:
                mention(flow, home_of(name), name)


@rule
def mention(flow: Flow, home: Home, name: str) -> None:
    flow.into(DATA, _is_mentioned(flow, home, name))
    when_marked(
        flow, PROGRAM, "any name is read", lambda: flow.add_edge(_ANY_NAME, escapes.junction(flow, name), 0)
    )


@rule
def offer_by_name(flow: Flow, cls: Class) -> None:
    """A framework calls the methods that its options name, as in `list_display = ["total"]`."""
    own = flow.unit.body.strings
    for name in cls.members():
        call = partial(escapes.hook, flow, cls, name, cls, "" if name in own else "named in a string")
        flow.each(_is_mentioned(flow, home_of(name), name), lambda _, call=call: call())  # type: ignore[misc]


@shared
def _is_mentioned(flow: Flow, home: Home, name: str) -> PointsToSet:
    """Holds something once reached code has this member's name as a literal."""
    return PointsToSet()


def _getattr(site: Site) -> Values:
    if site.call is None or len(site.call.arguments) < 2:
        return handoff.leave(site, trusted=False)
    return site.flow.union(lookup(site.args[0], site.call.arguments[1], site), site.arg(2))


def lookup(source: Values, name_register: int, site: Site) -> Values:
    """The attributes of `source` that a computed name can select."""
    flow, frame, result = site.flow, site.frame, PointsToSet(WIDE)
    globs = patterns(frame, name_register)
    if globs == ["*"] and frame.code.name.endswith(_PROXIES) and frame.code.owner:
        flow.escape(source)  # A proxy: the attribute that was missed is matched by name.
        return UNKNOWN
    if globs == ["*"]:
        globs = required_affixes(frame, site.arm, name_register) or globs
    for glob in globs:
        if "*" in glob:
            flow.each(source, partial(_match, glob, frame.held[name_register], site, result))
        else:
            flow.into(flow.map(source, partial(flow.load, name=glob, site=site)), result)
    return result


def _match(
    glob: str, name: Values, site: Site, result: PointsToSet, value: AbstractValue, listing: str = ""
) -> None:
    """Put the members of `value` that match a pattern in `result`. `name` holds the computed name."""
    flow, code = site.flow, site.frame.code
    holder = value.instance if isinstance(value, TypeOf) else value
    holder = subtypes(holder.cls) if isinstance(holder, Super) else holder
    matches, listing = matcher(glob).fullmatch, listing or name_listing(code)
    if isinstance(holder, Instance) and not holder.exact and holder.cls.is_prolific:
        flow.escape(holder)
        holder = value = UNKNOWN
    if not isinstance(holder, _Holder):
        _match_unknown(value, glob, site)
        flow.into(UNKNOWN, result)
        if listing and value is UNKNOWN and not glob.strip("*_"):
            flow.into(Listed(site.token(Listed.__name__), listing), result)
        return
    if isinstance(holder, ModuleObject) and flow.program.is_large and holder.module.has_file:
        _match_globals(flow, junction := Junction(holder.module, (glob,)), glob)
        flow.add_edge(site.place, junction, site.line, site.doubt)
        flow.into(UNKNOWN, result)
        return
    if glob == "*":
        flow.bulk_reads.append((holder, site))
    guess, taken = replace(site, doubt=site.doubt or REFLECTED, targets={}), set()
    any_member: Guess = flow.remember((Guess, site.frame, site.line), lambda: _new_guess(site))
    is_module = isinstance(holder, ModuleObject)
    exported = flow.index.exported(holder.module) if isinstance(holder, ModuleObject) else None
    only_classes = is_module and listing and wants_classes(code)
    # A user may choose one of the tree's classes by its dotted path. A function's is spelt in the tree.
    is_path = is_module and site.call and any(is_end_of_path(code, each) for each in site.call.arguments[1:2])

    def take(member: str, weak: bool) -> None:
        if (member, weak) not in taken:
            taken.add((member, weak))
            flow.each(
                flow.load(value, member, guess), lambda each: keep(guessed(each, site, REFLECTED), weak)
            )

    def keep(found: AbstractValue, weak: bool) -> None:
        if (only_classes or (weak and is_path)) and isinstance(found, Function):
            return
        if weak and isinstance(found, Function | ClassObject):
            flow.into(found, flow.inside(any_member.members))  # type: ignore[arg-type]
            found = any_member
        flow.into(found, result)

    def offer(member: str) -> None:
        if not matches(member) or (listing == "__all__" and exported is not None and member not in exported):
            return
        if glob.strip("*_") or listing:
            take(member, weak=False)
        elif member[:2] != "__":
            # A name that comes from a table is a literal somewhere. One from outside could be any.
            flow.each(_is_mentioned(flow, home_of(member), member), lambda _: take(member, weak=False))
            # Only the program itself builds the name of a private member.
            is_private = member[0] == "_" and glob[0] != "_"
            never = (TEXT, UNKNOWN) if is_private else (TEXT,)
            flow.each(name, lambda each: None if each in never else take(member, weak=True))

    _each_name(flow, holder, offer)
    if isinstance(holder, Instance) and holder.cls.inherits_state:
        flow.into(UNKNOWN, result)
    elif isinstance(holder, Instance):
        when_marked(flow, holder.cls, "open", partial(flow.into, UNKNOWN, result))


@rule
def _match_globals(flow: Flow, junction: Junction, glob: str) -> None:
    for name in filter(matcher(glob).fullmatch, flow.index.global_names(flow.module)):
        flow.reach(flow.index.origins(flow.module, name), junction, 0, REFLECTED)


def _new_guess(site: Site) -> Guess:
    site.flow.export(PointsToSet(UNLIMITED), token := site.frame.token(Guess.__name__))
    return Guess(token)


def guessed(value: AbstractValue, site: Site, doubt: str) -> AbstractValue:
    """A function or class as a computed name gives it: only possible, and only if this place is reached."""
    if not isinstance(value, Function | ClassObject):
        return value
    return site.flow.taken(replace(value, doubt=doubt), site.place, site.line)


def _each_name(flow: Flow, holder: _Holder, listener: Callable[[str], object]) -> None:
    if isinstance(holder, ModuleObject):
        for name in flow.index.global_names(holder.module):
            listener(name)
        return
    seen: set[object] = set()

    def add(cls: Class) -> None:
        for ancestor in cls.mro:
            for name in () if ancestor in seen else ancestor.names():
                if name not in seen:
                    seen.add(name)
                    listener(name)
            seen.add(ancestor)

    add(holder.cls)
    if isinstance(holder, Instance) and not holder.exact:
        classes.each_built(flow, holder.cls, add)


def _match_unknown(value: AbstractValue, glob: str, site: Site) -> None:
    flow = site.flow
    if value is NAMESPACE:
        fields_of(flow, value)
    elif isinstance(value, Router):
        flow.escape(value)
    elif isinstance(value, External | Function | Container) or not flow.first_time(site, glob):
        return
    elif glob.strip("*_"):
        _match_names(flow, junction := Junction(home_of(glob), (glob,)), glob)
        flow.add_edge(site.place, junction, site.line)
    else:
        flow.bulk_reads.append((UNKNOWN, site))
        mark(flow, PROGRAM, "any name is read")
        flow.add_edge(site.place, _ANY_NAME, site.line)


@rule
def _match_names(flow: Flow, junction: Junction, glob: str) -> None:
    for name in filter(matcher(glob).fullmatch, flow.index.all_member_names()):
        flow.add_edge(junction, escapes.junction(flow, name), 0)


def use_listed(flow: Flow, member: Listed) -> None:
    _list_plugins(flow, member.site, member.listing)


@rule
def _list_plugins(flow: Flow, token: Token, listing: str) -> None:
    """The unknown object whose members are listed may be any module that was loaded by name and escaped."""

    def list_members(plugin: ModuleObject) -> None:
        # A module that is also imported in the usual way is seldom a plug-in to be listed.
        if (
            listing != "dir"
            or not flow.index.is_imported(plugin.module)
            or wants_classes(flow.sites[token].frame.code)
        ):
            _match("*", UNKNOWN, flow.sites[token], found := PointsToSet(WIDE), plugin, listing)
            flow.escape(found)
            return
        site = replace(flow.sites[token], doubt=REFLECTED, targets={})
        for name in flow.index.global_names(plugin.module):  # A decorator may mark what the listing wants.
            if (binding := flow.index.binding(plugin.module, name)) and binding.decorators:
                flow.escape(flow.map(flow.load(plugin, name, site), lambda v: guessed(v, site, REFLECTED)))

    if flow.first_time(_list_plugins, listing, None) and any(map(loading.calls_loader, flow.unit.bodies())):
        flow.each_of(loading.modules_that(flow, PROGRAM, "are plug-ins"), ModuleObject, list_members)


def members_of(subject: AbstractValue, site: Site) -> Values:
    """`vars(module)`, `globals()` or `Class.__dict__`, as a dict."""
    flow, holder = site.flow, subject.instance if isinstance(subject, TypeOf) else subject
    # `vars` of an unknown object is nearly always that of an instance or class.
    may_be_module = holder is UNKNOWN and (
        site.callee_name == "getmembers" or loading.calls_loader(site.frame.code)
    )
    if not (may_be_module or isinstance(holder, _Holder)):
        return fields_of(flow, holder)
    members = Container(site.frame.token("members"), "dict", is_foreign=True)
    flow.into(DATA, containers.keys(flow, members))
    if not isinstance(holder, _Holder):
        listed = Listed(site.token(Listed.__name__), "dir")
        containers.put(flow, members, containers.ANY_KEY, flow.union(UNKNOWN, listed))
        return members
    guess = replace(site, doubt=site.doubt or REFLECTED, targets={})
    only_classes = isinstance(holder, ModuleObject) and wants_classes(site.frame.code)

    def keep(member: AbstractValue) -> Values:
        return None if only_classes and isinstance(member, Function) else guessed(member, site, REFLECTED)

    wanted = [matcher(glob) for glob in listed_names(site.frame, site.line)]

    def add(name: str) -> None:
        if name[:2] != "__" and any(each.fullmatch(name) for each in wanted):
            containers.put(flow, members, name, flow.map(flow.load(subject, name, guess), keep))

    _each_name(flow, holder, add)
    return members


def fields_of(flow: Flow, value: AbstractValue) -> Values:
    """An object's `__dict__`: its fields escape, and come back as unknown values."""
    if value is NAMESPACE:
        mark(flow, PROGRAM, "parsed arguments escape")
    elif isinstance(value, Instance):
        escapes.escape_fields(flow, value)
    return UNKNOWN


def _vars(site: Site) -> Values:
    def listed(value: AbstractValue) -> Values:
        site.flow.bulk_reads.append((value, site))
        return fields_of(site.flow, value) if isinstance(value, Instance) else members_of(value, site)

    return site.flow.map(site.arg(0), listed)


def _getmembers(site: Site) -> Values:
    flow = site.flow

    def listed(value: AbstractValue) -> Values:
        members = members_of(value, site)
        return containers.elements(flow, members) if isinstance(members, Container) else members

    members = flow.map(site.arg(0), listed, WIDE)
    flow.call(site.arg(1) or site.keyword("predicate"), site.derive(members))
    return containers.holding(site.frame, containers.tuple_of(site.frame, DATA, members))


def set_attribute(target: Values, site: Site, first: int) -> Values:
    """`setattr`, whose name is argument `first`."""
    flow = site.flow
    if site.call is None or len(site.call.arguments) < first + 2:
        flow.each(target, partial(calls.open_fields, flow))
        return handoff.leave(site, trusted=False)
    value, register = site.args[first + 1], site.call.arguments[first + 1]
    for glob in patterns(site.frame, site.call.arguments[first]):
        if "*" in glob:
            # A member that is copied under its own name can still be found by that name.
            flow.each(value, lambda each: None if type(each) is Listed else flow.escape(each))
            flow.each(target, partial(calls.open_fields, flow))
        else:
            flow.each(target, partial(flow.store, name=glob, value=value, site=site, register=register))
    return None


def _hints(site: Site) -> Values:
    site.flow.each(site.arg(0), lambda value: annotations_of(value, site))
    return UNKNOWN


def annotations_of(value: AbstractValue, site: Site) -> Values:
    """Code that reads annotations may build the classes that they name."""
    flow, value = site.flow, value.instance if isinstance(value, TypeOf) else value

    def build(named: Values) -> None:
        flow.each(
            named, lambda cls: escapes.enter(flow, cls, site.place, site.line, "named in an annotation")
        )

    def of_class(cls: Class) -> None:
        for each in cls.mro:
            build(_classes_named(flow, each.annotations().values(), each.home))

    if isinstance(value, Function):
        build(_parameter_classes(flow, value.body))
    elif isinstance(value, Instance) and not value.exact:
        classes.each_built(flow, value.cls, of_class)
    elif isinstance(value, Instance | ClassObject):
        of_class(value.cls)
    return UNKNOWN


def _classes_named(flow: Flow, annotations: Iterable[Annotation | None], module: Module) -> Values:
    named = PointsToSet(UNLIMITED)
    for annotation in annotations:
        for cls in types.classes_in(flow, annotation, module):
            flow.into(ClassObject(cls), named)
    return named


@shared
def _parameter_classes(flow: Flow, body: Body) -> Values:
    return _classes_named(
        flow, (param.annotation for param in flow.codes[body.header.key][0].params), body.home
    )


def _locals(site: Site) -> Values:
    if site.frame.code.kind == "module":
        return members_of(ModuleObject(site.frame.module), site)
    for held in site.frame.held:
        if not isinstance(held, Marker | ModuleObject):
            site.flow.escape(held)
    return UNKNOWN


def _evaluate(site: Site) -> Values:
    """The names that start a string given to `eval` or `exec`."""
    if site.call and site.call.arguments and len(site.args) == 1:
        result = PointsToSet(WIDE)
        for glob in patterns(site.frame, site.call.arguments[0]):
            for word in re.findall(r"[\w*]+", glob):
                _match(word, TEXT, site, result, ModuleObject(site.frame.module))
                _match_unknown(UNKNOWN, word, site)
        site.flow.escape(result)
        if site.frame.code.kind != "module":
            _locals(site)
    return handoff.leave(site, trusted=False)


def _by_name(site: Site) -> Values:
    """`attrgetter` and `methodcaller` are applied to objects that have left the analysis's sight."""
    for register in site.call.arguments if site.call else ():
        for glob in patterns(site.frame, register):
            for part in glob.split("."):
                _match_unknown(UNKNOWN, part, site)
    return handoff.leave(site, trusted=False)
