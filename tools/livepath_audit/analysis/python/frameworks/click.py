"""click and its relatives. A command runs only if something calls it or adds it to a group."""

from functools import partial

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import AbstractValue
from livepath_audit.analysis.python.engine.partition import Expected, Values, rule, values_of
from livepath_audit.analysis.python.flow import classes, escapes, handoff
from livepath_audit.analysis.python.flow.state import Flow, Frame, Handler, Site, when_marked
from livepath_audit.analysis.python.flow.values import CONTEXT, ClassObject, External, Function, Model
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Base, Library, words
from livepath_audit.analysis.python.places import Body, Token
from livepath_audit.analysis.python.settings.algebra import TRUE, UNKNOWN, Const, Setting, Slot, Term, const
from livepath_audit.analysis.python.settings.options import Declaration, among
from livepath_audit.analysis.python.settings.state import SettingsFlow, is_spelt

_PACKAGES = ("click", "rich_click", "cloup", "asyncclick")
_REGISTERS = frozenset({"command", "group", "add_command", "result_callback", "register"})

_HOOKS = words(
    "convert invoke parse_args main make_context get_command list_commands resolve_command "
    "format_help get_help format_usage format_options format_commands format_epilog "
    "format_help_text get_usage get_params get_metavar get_help_record get_default "
    "handle_parse_result type_cast_value process_value consume_value add_to_parser "
    "full_process_value shell_complete show format_message get_missing_message add_command "
    "command group make_parser collect_usage_pieces get_help_option get_short_help_str "
    "to_info_dict make_metavar prompt_for_value value_from_envvar resolve_envvar_value "
    "get_error_hint split_envvar_value"
)
# Keywords under which click computes the value in ways that are not followed.
COMPUTED = frozenset({"callback", "prompt", "cls", "flag_value", ir.DOUBLE_STAR, ir.STAR})


class Click(Framework):
    library = Library(
        trusted_packages=words("click rich_click"),
        bases=(Base(r"(click|typer\.core)\..*", _HOOKS),),
        transparent=words("pass_context pass_obj"),
        registering=words("command group add_command"),
        routers=words("click.Group"),
        router_methods=words("command add_command"),
        harmless=words("echo secho"),
    )

    def function(self, dotted: str) -> Handler | None:
        package, name = dotted.partition(".")[0], dotted.rpartition(".")[2]
        if package not in _PACKAGES:
            return None
        if name in ("command", "group"):
            return _command
        if name in ("option", "argument", "make_pass_decorator") or name.endswith("_option"):
            return partial(_option, name in ("option", "argument"))
        return (lambda site: CONTEXT) if name == "get_current_context" else None

    def method(self, name: str, site: Site) -> Values:
        flow = site.flow
        if name in ("invoke", "forward"):
            flow.invoked_keywords.update(dict.fromkeys(key for key, _ in site.keywords))
        elif name in ("ensure_object", "find_object") and site.args:
            if name == "ensure_object":
                flow.into(flow.call(site.args[0], site.derive()), classes.loose_field(flow, "obj"))
            return classes.loose_field(flow, "obj")
        return None

    def attribute(self, value: AbstractValue, name: str, site: Site) -> Values:
        if value is CONTEXT and name in ("obj", "parent"):
            return classes.loose_field(site.flow, name) if name == "obj" else value
        return Model(_add_to_group, value) if isinstance(value, Function) and name in _REGISTERS else None

    def inject(self, frame: Frame) -> None:
        flow, code = frame.flow, frame.code
        if not frame.params or code.takes_self:
            return
        if "pass_context" in code.decorators:
            frame.params[0].declared = Expected(CONTEXT)
        elif "pass_obj" in code.decorators and "obj" in flow.index.assigned:
            frame.params[0].declared = Expected()
            flow.into(classes.loose_field(flow, "obj"), frame.params[0])

    def command_option(self, flow: SettingsFlow, site: Site) -> tuple[str, Term]:
        option = Declaration(flow, site)
        destination = option.parameter
        if not option.flag or option.may_be_true("required") or COMPUTED & option.keywords.keys():
            return destination, UNKNOWN
        if is_spelt(flow, "key", "default_map") and is_spelt(flow, "key", destination):
            return destination, UNKNOWN
        pair = next((name for name in option.names if "/" in name), "")
        implied: object = False if pair or option.may_be_true("is_flag") else None
        implied = () if option.may_be_true("multiple") else 0 if option.may_be_true("count") else implied
        default = option.default() or const(implied)
        if _is_callable(site.keyword("default")):
            default = UNKNOWN
        if variable := option.text("envvar"):
            default = Setting(variable, default)
        is_on = (default.constant if isinstance(default, Slot) else default) == TRUE
        setting = Setting(pair.partition("/")[2].strip() if pair and is_on else option.flag, default)
        return destination, setting if variable else among(_choices(option), setting)


def _choices(option: Declaration) -> list[Const]:
    kind = option.frame.sites.get(option.keywords.get("type", -1))
    if not (kind and kind.call and kind.args) or {"multiple", "nargs"} & option.keywords.keys():
        return []
    return (
        option.choices(kind.call.arguments[0]) if kind.callee_name == "Choice" and not kind.keywords else []
    )


def _is_callable(values: Values) -> bool:
    return any(isinstance(value, Function | External | ClassObject) for value in values_of(values))


def _option(declares: bool, site: Site) -> Values:
    handoff.leave(site, trusted=True)
    if not declares:
        return Model(_apply_option)
    site.flow.command_options.append((token := site.token("option"), site.flow.stage))
    return Model(_apply_option, token)


@handoff.effect
def _apply_option(option: Token | None, site: Site) -> Values:
    def add(function: Function) -> Function:
        if option:
            _note_option(site.flow, function.body, option)
        return function

    return handoff.decorate_with(site, add)


@rule
def _note_option(flow: Flow, command: Body, option: Token) -> None:
    flow.options_of[command].append(option)


def _command(site: Site) -> Values:
    return _make_command(None, site) if site.decorating else Model(_make_command, site.token("command"))


@handoff.effect
def _make_command(declaration: Token | None, site: Site) -> Values:
    def make(function: Function) -> Function:
        if declaration:
            _configure(site.flow, declaration, function.body)
        return handoff.as_command(site.flow, function)

    return handoff.decorate_with(site, make)


@rule
def _configure(flow: Flow, declaration: Token, command: Body) -> None:
    """A command's class and subcommands come into play when the command does."""
    given = flow.sites[declaration]
    inside = Site(flow, given.frame, 0, given.line, given.args, given.keywords, origin=command)
    when_marked(flow, command, "started", partial(handoff.leave, inside, trusted=True))


@handoff.effect
def _add_to_group(group: Function, site: Site) -> Values:
    """`@group.command()` or `group.add_command(f)`: the group calls the function."""
    flow = site.flow

    def add(value: AbstractValue) -> Values:
        if not isinstance(value, Function):
            handoff.hand_over(value, site, trusted=True)
            return None
        escapes.enter(flow, value, group.body, site.line, "")
        return handoff.as_command(flow, value) if site.decorating else value

    for _, value in site.keywords:
        flow.each(value, add)
    added = flow.union(*(flow.map(each, add) for each in site.args))
    return added if site.decorating else flow.union(added, Model(_add_to_group, group))
