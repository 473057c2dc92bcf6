"""What is known of the standard library."""

import importlib
import importlib.util
import os
import sys
import warnings
from functools import cache
from pathlib import Path
from types import FunctionType

from livepath_audit.analysis.python.library import Library, words

LIBRARY = Library(
    trusted_packages=frozenset(sys.stdlib_module_names),
    transparent=words(
        "wraps lru_cache cache contextmanager asynccontextmanager abstractmethod overload override "
        "final no_type_check dataclass total_ordering unique verify runtime_checkable "
        "dataclass_transform deprecated coroutine singledispatch singledispatchmethod "
        "recursive_repr"
    ),
    made_by_calls=words("collections.namedtuple"),
    record_decorators=words("dataclass"),
    registering=words(
        "add_done_callback add_signal_handler add_argument add_option sub subn add_reader add_writer"
    ),
    application_types=words("WSGIApplication"),
    harmless=words(
        "isinstance issubclass callable id hash bool int float complex bytes ascii format abs round "
        "range ord chr divmod hex oct bin dir hasattr print input fields is_dataclass "
        "get_type_hints get_origin get_args TypeVar NewType signature getdoc getsource getmodule "
        "getfullargspec isfunction isclass ismethod ismodule isabstract iscoroutinefunction "
        "isgeneratorfunction isawaitable warn suppress simplefilter filterwarnings catch_warnings "
        "pformat pprint getLogger assert_never"
    ),
    returns_first=words(
        "copy.copy copy.deepcopy copy.replace dataclasses.replace functools.update_wrapper "
        "weakref.proxy contextlib.closing contextlib.aclosing contextlib.nullcontext asyncio.run "
        "asyncio.wait_for asyncio.create_task asyncio.ensure_future asyncio.shield "
        "typing.reveal_type types.MappingProxyType inspect.unwrap"
    ),
    sequences=words(
        "list tuple set frozenset sorted reversed iter aiter deque Queue SimpleQueue LifoQueue "
        "PriorityQueue WeakSet chain islice cycle nsmallest nlargest filter filterfalse takewhile "
        "dropwhile"
    ),
    mappings=words("dict OrderedDict defaultdict ChainMap WeakValueDictionary WeakKeyDictionary Counter"),
    data_packages=words("os math time pathlib re hashlib base64 textwrap shlex string platform uuid urllib"),
    data_types=words("int float bool bytes complex bytearray None"),
    certain_hooks=words("__call__ __getitem__ __len__"),
    forwarding=words("submit to_thread call_soon call_soon_threadsafe run_in_executor call_later call_at"),
    copiers=words("_replace"),
)
# The forwarding functions whose callee is their second argument.
FORWARDS_SECOND = words("run_in_executor call_later call_at")
DESCRIPTORS = {
    **dict.fromkeys(("property", "cached_property", "abstractproperty", "DynamicClassAttribute"), "getter"),
    **dict.fromkeys(("staticmethod", "abstractstaticmethod"), "static"),
    **dict.fromkeys(("classmethod", "abstractclassmethod"), "class"),
}
# Methods of a pool that call their first argument with the elements of the others.
POOL_MAPS = words("map imap imap_unordered map_async starmap starmap_async apply_async")
LOGGING_METHODS = words("debug info warning warn error exception critical log format")
MAKES_OBJECT = words("logging.getLogger re.compile builtins.open io.open codecs.open")
# Annotations that only name a class of the library itself, not a shape that any object may have.
CONCRETE_PACKAGES = words(
    "argparse ast configparser datetime logging re socket subprocess threading tokenize"
)
TEXT_TYPES = words("str Path PathLike")
DATA_ATTRIBUTES = frozenset(name for kind in (str, bytes, int, float, Path) for name in dir(kind))
SEQUENCE_TYPES = words(
    "list set frozenset deque sequence mutablesequence iterable iterator collection generator abstractset "
    "asynciterator asynciterable asyncgenerator queue simplequeue tuple"
)
MAPPING_TYPES = words("dict mapping mutablemapping defaultdict ordereddict")

# What the standard library calls on objects that only look like a file, a mapping, a logger's filter...
DUCK_METHODS = words(
    "read readline readlines readinto write writelines flush close seek tell fileno isatty readable "
    "writable seekable keys items values get send throw aclose find_spec find_module load_module "
    "create_module exec_module invalidate_caches find_distributions filter acquire release "
    "pin_memory checkpoint"
)
TEMPLATE_SUFFIXES = tuple(words(".html .htm .jinja .jinja2 .j2 .tmpl .tpl .mako .xml .txt _t"))

# Bases that call nothing of a subclass but its dunder methods.
_INERT_MODULES = words("builtins abc typing typing_extensions")
_INERT = words("collections.namedtuple() collections.OrderedDict collections.defaultdict collections.deque")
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


def is_standard(name: str) -> bool:
    return name.partition(".")[0] in sys.stdlib_module_names


def is_inert(base: str) -> bool:
    return base.partition(".")[0] in _INERT_MODULES or base in _INERT


@cache
def hooks_of(base: str) -> tuple[frozenset[str], tuple[str, ...]] | None:
    """The names and name prefixes that a standard base class calls, or None if it is not one."""
    found = _standard_class(base) if is_standard(base) else None
    return None if found is None else (frozenset(dir(found)), _PREFIXES.get(base.partition(".")[0], ()))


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
