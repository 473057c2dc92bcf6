"""Describes a value that a probe saw, so that the audit can choose a stand-in. For Python 3.8 or newer."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SCALARS = (str, bytes, int, float, bool)
_EMPTY_WHEN_CALLED = {
    "builtins": ("str", "bytes", "bytearray", "list", "dict", "set", "frozenset", "tuple"),
    "collections": ("OrderedDict", "Counter", "deque", "defaultdict"),
    "datetime": ("timedelta",),
    "decimal": ("Decimal",),
    "fractions": ("Fraction",),
}


def describe(value: Any, inputs: dict[int, Any]) -> list[Any]:
    """The fields of a `Returned`, which says what each means."""
    kind = type(value)
    is_iterator = kind.__module__ in ("builtins", "itertools") and hasattr(kind, "__next__")
    same = [
        at
        for at, each in inputs.items()
        if type(each) is kind
        or (is_iterator and (type(each) in (list, tuple, set) or hasattr(type(each), "__next__")))
        or (kind is not bool and isinstance(value, str) and isinstance(each, str))
        or (kind in (int, float) and type(each) in (int, float))
    ]
    equal = [at for at in same if inputs[at] is value or (kind in _SCALARS and inputs[at] == value)]
    name = "iterator" if is_iterator else kind.__name__
    return [name, "iter(())" if is_iterator else _neutral(value), same, equal, _carried(value, inputs)]


def _carried(value: Any, inputs: dict[int, Any]) -> list[int]:
    """The place in a short tuple of the item that an input became, and that input. Empty if none did."""
    pairs = [
        (not (item is given or (type(item) in _SCALARS and item == given)), at, place)
        for place, item in enumerate(value if _is_unpacked(value) else ())
        for at, given in inputs.items()
        if type(item) is type(given) and type(item) not in (bool, type(None))
    ]
    return [min(pairs)[2], min(pairs)[1]] if pairs else []


def _is_unpacked(value: Any) -> bool:
    """A short tuple is likely to be unpacked."""
    return type(value) is tuple and 0 < len(value) < 5


def _neutral(value: Any) -> str:
    kind = type(value)
    if value is None or kind in (int, float, bool):
        return repr(kind())
    if _is_unpacked(value):
        return "(" + "".join(f"{_neutral(each) or None}, " for each in value) + ")"
    if kind.__name__ == "coroutine":
        return '__import__("asyncio").sleep(0)'
    if kind.__name__ in _EMPTY_WHEN_CALLED.get(kind.__module__, ()):
        module = "" if kind.__module__ == "builtins" else f'__import__("{kind.__module__}").'
        return {"list": "[]", "dict": "{}", "tuple": "()"}.get(kind.__name__, f"{module}{kind.__name__}()")
    return "str()" if isinstance(value, str) else ""
