"""What is known of the standard library and of common frameworks. Nothing here names an audited project."""

import importlib
import importlib.util
import os
import sys
import warnings
from functools import cache
from pathlib import Path
from types import FunctionType


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Packages that call what they are handed. A function given to any other is only possibly called.
_FRAMEWORKS = _words(
    "click rich_click typer fastapi starlette uvicorn flask aiohttp pydantic anyio trio pytest"
)

# Decorators that neither call nor keep the function, by the last part of their name.
TRANSPARENT = _words(
    "wraps lru_cache cache contextmanager asynccontextmanager abstractmethod overload override final "
    "no_type_check dataclass define frozen mutable attrs total_ordering unique verify runtime_checkable "
    "dataclass_transform deprecated coroutine singledispatch singledispatchmethod recursive_repr fixture "
    "no_grad inference_mode enable_grad autocast unused ignore export disable jit njit pass_context "
    "pass_obj computed_field"
)
DESCRIPTORS = {
    **dict.fromkeys(("property", "cached_property", "abstractproperty", "DynamicClassAttribute"), "getter"),
    **dict.fromkeys(("staticmethod", "abstractstaticmethod"), "static"),
    **dict.fromkeys(("classmethod", "abstractclassmethod"), "class"),
}
RECORD_DECORATORS = _words("dataclass define frozen mutable attrs s")
# Methods that register what they decorate or are given, whoever's they are.
REGISTERING = _words(
    "get post put patch delete head options route api_route websocket middleware exception_handler "
    "errorhandler on_event before_request after_request teardown_request command callback group "
    "add_api_route add_route add_url_rule add_middleware add_exception_handler add_event_handler "
    "add_command add_task add_done_callback add_signal_handler add_argument add_option "
    "register_forward_hook register_forward_pre_hook apply sub subn add_reader add_writer"
)
VALIDATORS = _words(
    "validator root_validator field_validator model_validator field_serializer model_serializer"
)
# Callables that call one argument with those after it: its position.
FORWARDING = {
    **dict.fromkeys(
        ("submit", "to_thread", "call_soon", "call_soon_threadsafe", "start_soon", "run_sync"), 0
    ),
    **dict.fromkeys(("run_in_threadpool", "add_task", "checkpoint"), 0),
    **dict.fromkeys(("run_in_executor", "call_later", "call_at"), 1),
}

# Methods of a pool that call their first argument with the elements of the others.
POOL_MAPS = _words("map imap imap_unordered map_async starmap starmap_async apply_async")
# Annotations of an application that a middleware wraps, which calls the callbacks that it is given.
APPLICATION_TYPES = _words("ASGIApp ASGIApplication ASGI3Application WSGIApplication")
# These only look at their arguments.
HARMLESS = _words(
    "isinstance issubclass callable id hash bool int float complex bytes ascii format abs round range ord "
    "chr divmod hex oct bin dir hasattr print input fields is_dataclass get_type_hints get_origin get_args "
    "TypeVar NewType signature getdoc getsource getmodule getfullargspec isfunction isclass ismethod "
    "ismodule isabstract iscoroutinefunction isgeneratorfunction isawaitable raises warns warn suppress "
    "simplefilter filterwarnings catch_warnings pformat pprint echo secho getLogger assert_never"
)
LOGGING_METHODS = _words("debug info warning warn error exception critical log format")
# These give back their first argument, or a copy of it.
RETURNS_FIRST = _words(
    "copy.copy copy.deepcopy copy.replace dataclasses.replace attr.evolve attrs.evolve "
    "functools.update_wrapper weakref.proxy contextlib.closing contextlib.aclosing contextlib.nullcontext "
    "asyncio.run asyncio.wait_for asyncio.create_task asyncio.ensure_future asyncio.shield torch.compile "
    "torch.jit.script typing.reveal_type types.MappingProxyType inspect.unwrap tqdm.tqdm tqdm.auto.tqdm"
)
MAKES_OBJECT = _words("logging.getLogger re.compile builtins.open io.open codecs.open")
# Annotations that only name a class of the library itself, not a shape that any object may have.
CONCRETE_PACKAGES = _words(
    "argparse ast configparser datetime logging re socket subprocess threading tokenize"
)
# These hold the elements of their arguments.
SEQUENCES = _words(
    "list tuple set frozenset sorted reversed iter aiter deque ModuleList Queue SimpleQueue LifoQueue "
    "PriorityQueue WeakSet chain islice cycle nsmallest nlargest filter filterfalse takewhile dropwhile"
)
MAPPINGS = _words(
    "dict OrderedDict defaultdict ChainMap WeakValueDictionary WeakKeyDictionary ModuleDict Counter"
)
# Their results are plain data.
DATA_PACKAGES = _words(
    "os math time pathlib re hashlib base64 textwrap shlex string platform uuid urllib numpy"
)
DATA_TYPES = _words(
    "int float bool bytes complex bytearray Tensor LongTensor FloatTensor BoolTensor ndarray None"
)
TEXT_TYPES = _words("str Path PathLike")
DATA_ATTRIBUTES = frozenset(name for kind in (str, bytes, int, float, Path) for name in dir(kind))
SEQUENCE_TYPES = _words(
    "list set frozenset deque sequence mutablesequence iterable iterator collection generator abstractset "
    "asynciterator asynciterable asyncgenerator queue simplequeue tuple"
)
MAPPING_TYPES = _words("dict mapping mutablemapping defaultdict ordereddict")

# What the standard library calls on objects that only look like a file, a mapping, a logger's filter...
DUCK_METHODS = _words(
    "read readline readlines readinto write writelines flush close seek tell fileno isatty readable "
    "writable seekable keys items values get send throw aclose find_spec find_module load_module "
    "create_module exec_module invalidate_caches find_distributions filter acquire release"
)
TEMPLATE_RENDERERS = _words(
    "render render_async render_template render_template_string render_to_string render_unicode "
    "get_template TemplateResponse generate stream_template"
)
TEMPLATE_SUFFIXES = (
    ".html",
    ".htm",
    ".jinja",
    ".jinja2",
    ".j2",
    ".tmpl",
    ".tpl",
    ".mako",
    ".xml",
    ".txt",
    "_t",
)

# Bases that call nothing of a subclass but its dunder methods.
_INERT_MODULES = _words("builtins abc typing typing_extensions")
_INERT = _words("collections.namedtuple() collections.OrderedDict collections.defaultdict collections.deque")
_CLICK_HOOKS = (
    "convert invoke parse_args main make_context get_command list_commands resolve_command format_help "
    "get_help format_usage format_options format_commands format_epilog format_help_text get_usage "
    "get_params get_metavar get_help_record get_default handle_parse_result type_cast_value process_value "
    "consume_value add_to_parser full_process_value shell_complete show format_message get_missing_message "
    "add_command command group make_parser collect_usage_pieces get_help_option get_short_help_str "
    "to_info_dict make_metavar prompt_for_value value_from_envvar resolve_envvar_value get_error_hint "
    "split_envvar_value"
)
# For a base class in these packages, the methods that it calls.
_HOOKS = {
    "click": _words(_CLICK_HOOKS),
    "pydantic": _words("model_post_init settings_customise_sources"),
    "pydantic_settings": _words("model_post_init settings_customise_sources"),
    "torch.nn": _words(
        "extra_repr get_extra_state set_extra_state train _apply state_dict load_state_dict "
        "_load_from_state_dict _save_to_state_dict named_parameters named_buffers named_modules "
        "named_children"
    ),
    "torch.autograd": _words("forward backward setup_context jvp vmap"),
}
# Methods that a base of any package is known to call.
CERTAIN_HOOKS = _words(
    "__torch_dispatch__ __torch_function__ __call__ dispatch stream_response render collect __getitem__ "
    "__len__"
)
# Standard bases that build a method's name from a prefix.
_PREFIXES = {
    "ast": ("visit_",),
    "cmd": ("do_", "help_", "complete_"),
    "pdb": ("do_", "help_", "complete_", "user_"),
    "http": ("do_",),
    "urllib": ("http", "ftp_", "file_", "default_", "unknown_"),
    "reprlib": ("repr_",),
    "unittest": ("test", "runTest"),
    "enum": ("_missing_", "_generate_next_value_"),
    "pickle": ("persistent_", "reducer_override"),
    "xmlrpc": ("_dispatch",),
}
RETURNS_MODULE = _words(
    "to eval train cpu cuda half float double bfloat16 requires_grad_ apply type to_empty"
)
LISTS_MODULES = _words("children named_children modules named_modules apply get_submodule")
PARSES_MODEL = _words(
    "model_validate model_validate_json model_validate_strings parse_obj parse_raw parse_file"
)


def is_standard(name: str) -> bool:
    return name.partition(".")[0] in sys.stdlib_module_names


def is_trusted(name: str) -> bool:
    return is_standard(name) or name.partition(".")[0] in _FRAMEWORKS


def is_inert(base: str) -> bool:
    return base.partition(".")[0] in _INERT_MODULES or base in _INERT


def is_torch_module(base: str) -> bool:
    return base.startswith("torch.nn.") and not base.endswith("Parameter")


def is_model(base: str) -> bool:
    return base.startswith("pydantic") and base.endswith(("Model", "BaseSettings"))


@cache
def hooks_of(base: str) -> tuple[frozenset[str], tuple[str, ...]] | None:
    """The names and name prefixes that a base class calls, or None if that is not known."""
    top = base.partition(".")[0]
    if is_standard(base):
        found = _standard_class(base)
        return None if found is None else (frozenset(dir(found)), _PREFIXES.get(top, ()))
    if top.startswith("pydantic") and not is_model(base):
        return None
    names = _HOOKS.get(top) or _HOOKS.get(".".join(base.split(".")[:2]))
    return None if names is None else (names, ())


@cache
def names_used_by(base: str) -> frozenset[str]:
    """The attributes that a standard base class's own code mentions, which it may leave to a subclass."""
    found = _standard_class(base) if is_standard(base) else None
    members = (member for cls in (found.__mro__ if found else ()) for member in vars(cls).values())
    return frozenset(
        name for each in members if isinstance(each, FunctionType) for name in each.__code__.co_names
    )


def _standard_class(dotted: str) -> type | None:
    """Imports from the interpreter's own library only, and never a module that acts on import."""
    first, *rest = dotted.split(".")
    if first in ("antigravity", "this", "idlelib", "turtledemo") or "__main__" in rest:
        return None
    try:
        spec = importlib.util.find_spec(first)
        origin = (spec and spec.origin) or ""
        if origin not in ("built-in", "frozen") and not origin.startswith(os.path.dirname(os.__file__)):
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found: object = importlib.import_module(first)
            for depth, part in enumerate(rest, 1):
                found = getattr(found, part, None) or importlib.import_module(
                    ".".join([first, *rest[:depth]])
                )
    except Exception:  # A module for another platform can fail in any way.
        return None
    return found if isinstance(found, type) else None
