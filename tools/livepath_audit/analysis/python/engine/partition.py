"""One partition: its points-to sets, the propagation between them, and its messages to other partitions.

A partition owns the state of one module. It is a deterministic function of that module and of the messages
that it receives, which is what lets the scheduler replay it. It never touches another partition's state.
Instead, a function that needs such state is decorated, and then runs in the home of its first argument:

- `@rule` has an effect, once for the same arguments, and returns nothing.
- `@shared` gives a points-to set. Other partitions get a mirror of it, which they can read and add to.
- `@query` answers a question about the finished solution. The asking task is retried when the answer comes.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from functools import partial, wraps
from typing import Any, TypeAlias, TypeVar, cast

from livepath_audit.analysis.facts import Stage
from livepath_audit.analysis.python.engine.entities import (
    UNKNOWN,
    AbstractValue,
    Codec,
    Home,
    Marker,
    constant,
)

_T = TypeVar("_T")
_R = TypeVar("_R")
_V = TypeVar("_V", bound=AbstractValue)
_F = TypeVar("_F", bound=Callable[..., Any])
# A decorated function, followed by its arguments.
_Address: TypeAlias = tuple[Any, ...]
_Task: TypeAlias = tuple[Callable[..., object], tuple[Any, ...]]

# How many values a set holds. The cost of the analysis is linear in this. What a full set turns away escapes.
NARROW, WIDE, UNLIMITED = 40, 400, sys.maxsize
# Ordinary code takes a few propagation steps for each instruction. Where values flood a partition instead,
# its sets first take few containers, and if that is not enough, few values of any kind.
STEPS_PER_INSTRUCTION, _SPARE_STEPS, _DEEP_DEBT = 6, 5_000, -200_000
_FEW = 6

# A message is the id of an address, and then one of these, or the id of a value or an answer.
_RUN, _SUBSCRIBE, _ESCAPE, _ASK = range(4)
_ABSENT: Any = object()


class Expected:
    """What a type annotation, or a framework, says that one set holds."""

    __slots__ = ("_stand_ins", "is_believed")

    def __init__(self, *stand_ins: AbstractValue) -> None:
        self._stand_ins = stand_ins
        # False once a value has been turned away, which need not be what the annotation promised.
        self.is_believed = True

    def stand_ins(self) -> tuple[AbstractValue, ...]:
        """What UNKNOWN is here. They include UNKNOWN if the annotation says too little."""
        return self._stand_ins

    def refuses(self, value: AbstractValue) -> bool:
        """Whether a new value contradicts it, and too many have done so before."""
        return False


class PointsToSet:
    """The values that a variable, parameter, field or result can hold. It only grows."""

    __slots__ = ("declared", "escapes", "limit", "listeners", "remote", "values")

    def __init__(self, limit: int = NARROW) -> None:
        # Each value, with the stage in which it arrived.
        self.values: dict[AbstractValue, Stage] = {}
        self.listeners: list[PointsToSet | _Mapping | Callable[[AbstractValue], object]] = []
        self.limit = limit
        self.escapes = False
        self.declared: Expected | None = None
        # Set if this mirrors a set of another partition.
        self.remote: _Channel | None = None


# What a register holds: one certain value, a set of them, or nothing of interest.
Values: TypeAlias = AbstractValue | PointsToSet | None
# A step of `Partition.map`, with the set that takes its results. A closure would be five times the size.
_Mapping: TypeAlias = tuple[Callable[[AbstractValue], Values], PointsToSet]


class _Channel:
    """Sends the values of one set to one other partition."""

    __slots__ = ("address", "receiver", "sender", "sent")

    def __init__(self, sender: Partition, receiver: int, address: int) -> None:
        self.sender, self.receiver, self.address = sender, receiver, address
        self.sent: set[AbstractValue] | None = None

    def __call__(self, value: AbstractValue) -> None:
        sender = self.sender
        number = sender.codec.ids.get(value) or sender.codec.id_of(value)
        sender.outbox[self.receiver].append((self.address, number))

    def put(self, value: AbstractValue) -> None:
        if self.sent is None:
            self.sent = set()
        if value not in self.sent:
            self.sent.add(value)
            self(value)

    def request(self, what: int) -> None:
        self.sender.outbox[self.receiver].append((self.address, what))


class Pending(Exception):
    """A query has been sent and not answered yet. A task that may raise this must be safe to run again."""

    def __init__(self, address: _Address) -> None:
        self.address = address


class Partition(ABC):
    def __init__(self, home: Home, codec: Codec) -> None:
        self.home, self.codec = home, codec
        self.stage = Stage.PRODUCTION
        # The scheduler's clock, and what this partition wants to do at later times.
        self.time = 0
        self.timers: dict[int, list[Callable[[], object]]] = {}
        self.outbox: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self.credit = _SPARE_STEPS
        self.deep_debt = _DEEP_DEBT
        self.memo: dict[Hashable, Any] = {}
        self._queue: deque[tuple[PointsToSet, AbstractValue]] = deque()
        self._tasks: deque[_Task] = deque()
        self._inlets: dict[int, PointsToSet] = {}
        # The tasks that wait for each unanswered query, and its answer of last resort.
        self._waiting: dict[_Address, tuple[list[_Task], object]] = {}

    @abstractmethod
    def on_escape(self, value: AbstractValue) -> None:
        """Code that the analysis cannot see has got hold of a value."""

    @abstractmethod
    def on_overflow(self, value: AbstractValue) -> None:
        """A full set has turned a value away."""

    @abstractmethod
    def on_question(self) -> None:
        """A query has been sent. Call `give_up_waiting` at a time when all that can be answered has been."""

    def into(self, source: Values, target: PointsToSet) -> None:
        """Whatever `source` holds, now or later, `target` holds too."""
        if target.remote is not None:
            if source is not target:
                self.each(source, target.remote.put)
        elif type(source) is PointsToSet:
            listeners = source.listeners
            if source is not target and not (listeners and listeners[-1] is target):
                if source.remote is not None and not listeners:
                    source.remote.request(_SUBSCRIBE)
                listeners.append(target)
                for value in source.values:
                    if value not in target.values:
                        self._queue.append((target, value))
        elif source is not None and source not in target.values:
            self._queue.append((target, source))  # type: ignore[arg-type]

    def each(self, source: Values, listener: Callable[[AbstractValue], object]) -> None:
        """Call `listener` with every value that `source` holds, now or later."""
        if type(source) is PointsToSet:
            if source.remote is not None and not source.listeners:
                source.remote.request(_SUBSCRIBE)
            source.listeners.append(listener)
            for value in source.values:
                listener(value)
        elif source is not None:
            listener(source)  # type: ignore[arg-type]

    def each_of(self, source: Values, kind: type[_V], listener: Callable[[_V], object]) -> None:
        self.each(source, lambda value: listener(value) if isinstance(value, kind) else None)

    def map(self, source: Values, step: Callable[[AbstractValue], Values], limit: int = NARROW) -> Values:
        """The union of `step` over the values of `source`."""
        if type(source) is not PointsToSet:
            return None if source is None else step(source)  # type: ignore[arg-type]
        result = PointsToSet(limit)
        if source.remote is not None and not source.listeners:
            source.remote.request(_SUBSCRIBE)
        source.listeners.append((step, result))
        for value in source.values:
            self.into(step(value), result)
        return result

    def union(self, *sources: Values) -> Values:
        present = list(dict.fromkeys(source for source in sources if source is not None))
        if len(present) < 2:
            return present[0] if present else None
        result = PointsToSet(max(NARROW, len(present)))
        for source in present:
            self.into(source, result)
        return result

    def escape(self, source: Values) -> None:
        """Code that the analysis cannot see gets hold of these values."""
        if type(source) is PointsToSet:
            if source.escapes:
                return
            source.escapes = True
            if source.remote is not None:
                source.remote.request(_ESCAPE)
            else:
                for value in source.values:
                    self.on_escape(value)
        elif source is not None and type(source) is not Marker:
            self.on_escape(source)  # type: ignore[arg-type]

    def later(self, task: Callable[..., object], *arguments: Any) -> None:
        """Run a task within this step, after those that are queued already."""
        self._tasks.append((task, arguments))

    def first_time(self, *key: Hashable) -> bool:
        if key in self.memo:
            return False
        self.memo[key] = None
        return True

    def step(self, time: int, batches: Iterable[tuple[int, bytes]]) -> None:
        """Take the messages of one round, each batch with its sender, and run to a local fixed point."""
        self.time = time
        self._tasks.extend((timer, ()) for timer in self.timers.pop(time, ()))
        entity = self.codec.entity
        for sender, batch in batches:
            numbers = iter(array("q", batch))
            for address, payload in zip(numbers, numbers, strict=True):
                if address in self._inlets and not _RUN <= payload <= _ASK:
                    self._queue.append((self._inlets[address], entity(payload)))
                else:
                    self._receive(sender, address, payload)
        while self._tasks or self._queue:
            self._run_tasks()
            self._propagate()

    def _receive(self, sender: int, number: int, payload: int) -> None:
        function, *arguments = address = self.codec.entity(number)
        if payload == _RUN:
            function(self, *arguments)
        elif payload == _ASK:
            self.later(lambda: _Channel(self, sender, number)(function(self, *arguments)))
        elif arguments[0].home is not self.home:
            self._answer(address, self.codec.entity(payload))
        elif payload == _SUBSCRIBE:
            self.each(function(self, *arguments), _Channel(self, sender, number))
        elif payload == _ESCAPE:
            self.escape(function(self, *arguments))
        else:
            target = function(self, *arguments)
            if target.remote is None:
                self._inlets[number] = target
            self.into(self.codec.entity(payload), target)

    def _run_tasks(self) -> None:
        tasks = self._tasks
        while tasks:
            task, arguments = waiter = tasks.popleft()
            try:
                task(*arguments)
            except Pending as pending:
                self._waiting[pending.address][0].append(waiter)

    def _propagate(self) -> None:
        """Values enter sets only here, so iterating over a set anywhere else is safe."""
        queue, stage = self._queue, self.stage
        while queue:
            self.credit -= 1
            target, value = queue.popleft()
            values = target.values
            if value in values:
                continue
            declared = target.declared
            if value is UNKNOWN:
                if declared and declared.is_believed and UNKNOWN not in (instead := declared.stand_ins()):
                    queue.extend((target, each) for each in instead if each not in values)
                    continue
            elif type(value) is not Marker and (
                (len(values) >= _FEW and self._is_full(target, value))
                or (declared and declared.refuses(value))
            ):
                self.on_overflow(value)
                if UNKNOWN not in values:
                    if declared:
                        declared.is_believed = False
                    queue.append((target, UNKNOWN))
                continue
            values[value] = stage
            if target.escapes and target.remote is None:
                self.on_escape(value)
            for listener in target.listeners[:]:
                if type(listener) is PointsToSet:
                    if value not in listener.values:
                        queue.append((listener, value))
                elif type(listener) is tuple:
                    self.into(listener[0](value), listener[1])
                else:
                    listener(value)  # type: ignore[operator]

    def _is_full(self, target: PointsToSet, value: AbstractValue) -> bool:
        if target.limit == UNLIMITED:
            return False
        if self.credit < (0 if value.floods else self.deep_debt):
            return True
        return len(target.values) >= target.limit

    def send(self, address: _Address) -> None:
        self.outbox[address[1].home.id].append((self.codec.id_of(address), _RUN))

    def mirror(self, address: _Address) -> PointsToSet:
        number = self.codec.id_of(address)
        mirror = self._inlets[number] = PointsToSet(UNLIMITED)
        mirror.remote = _Channel(self, address[1].home.id, number)
        return mirror

    def ask(self, address: _Address, last_resort: object) -> Pending:
        if address not in self._waiting:
            self._waiting[address] = [], last_resort
            self.outbox[address[1].home.id].append((self.codec.id_of(address), _ASK))
            self.on_question()
        return Pending(address)

    def _answer(self, address: _Address, answer: object) -> None:
        if address in self._waiting:
            self.memo[address] = answer
            self._tasks.extend(self._waiting.pop(address)[0])

    def give_up_waiting(self) -> None:
        """Queries that are still unanswered wait for each other in a cycle."""
        for address, (_, last_resort) in list(self._waiting.items()):
            self._answer(address, last_resort)


def _registered(function: _F, wrapper: Callable[..., Any]) -> _F:
    return cast(_F, constant(f"{function.__module__}.{function.__name__}", wraps(function)(wrapper)))


def rule(function: _F) -> _F:
    """`function(partition, subject, ...)` runs once, soon, in the home of the subject."""

    def post(partition: Partition, *arguments: Any) -> None:
        address = (post, *arguments)
        if address not in partition.memo:
            partition.memo[address] = None
            if arguments[0].home is partition.home:
                partition.later(function, partition, *arguments)
            else:
                partition.send(address)

    return _registered(function, post)


def shared(function: _F) -> _F:
    """`function(partition, subject, ...)` makes a set once, in the home of the subject."""

    def get(partition: Partition, *arguments: Any) -> Any:
        address = (get, *arguments)
        found = partition.memo.get(address, _ABSENT)
        if found is _ABSENT:
            is_local = arguments[0].home is partition.home
            found = function(partition, *arguments) if is_local else partition.mirror(address)
            partition.memo[address] = found
        return found

    return _registered(function, get)


def query(last_resort: object) -> Callable[[_F], _F]:
    """`function(partition, subject, ...)` is asked of the subject's home. A cycle gets `last_resort`."""

    def decorate(function: _F) -> _F:
        def get(partition: Partition, *arguments: Any) -> Any:
            address = (get, *arguments)
            if address not in partition.memo and arguments[0].home is not partition.home:
                raise partition.ask(address, last_resort)
            return memoised(partition.memo, address, partial(function, partition, *arguments), last_resort)

        return _registered(function, get)

    return decorate


def memoised(memo: dict[_T, _R], key: _T, compute: Callable[[], _R], in_cycle: _R) -> _R:
    """Compute something once. It is `in_cycle` to itself, and is forgotten if it has to wait for a query."""
    if key not in memo:
        memo[key] = in_cycle
        try:
            memo[key] = compute()
        except Pending:
            del memo[key]
            raise
    return memo[key]


def gather(function: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
    """Like `map`, but sends all the queries that the items need before it waits for any."""
    results, first = [], None
    for item in items:
        try:
            results.append(function(item))
        except Pending as pending:
            first = first or pending.address
    if first:
        raise Pending(first)
    return results


def values_of(source: Values) -> dict[AbstractValue, Stage]:
    """What a set holds by now. A mirror holds nothing unless something here listens to it."""
    if isinstance(source, PointsToSet):
        return source.values
    return {} if source is None else {source: Stage.PRODUCTION}
