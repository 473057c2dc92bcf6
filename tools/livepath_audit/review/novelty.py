"""Tells the faults that a change introduces from those that it only moved or edited around."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import TypeVar

from livepath_audit.review.change import Change
from livepath_audit.review.model import Detector, Hit, hit_at
from livepath_audit.review.shapes import skeleton
from livepath_audit.syntax.tree import Node

T = TypeVar("T")


def cancel(now: list[T], before: list[T], *keys: Callable[[T], Hashable]) -> tuple[list[T], list[T]]:
    """Removes matching pairs from both lists, by each key in turn, and returns what is left of each."""
    for key in keys:
        if now and before:
            common = Counter(map(key, now)) & Counter(map(key, before))
            now, before = _without_counted(now, common.copy(), key), _without_counted(before, common, key)
    return now, before


def _without_counted(items: list[T], counts: Counter[Hashable], key: Callable[[T], Hashable]) -> list[T]:
    kept = []
    for item in items:
        counts[found := key(item)] -= 1
        if counts[found] < 0:
            kept.append(item)
    return kept


def introduced(change: Change, detect: Detector) -> list[Hit]:
    """Runs a detector on both versions of each edited function, and marks the hits that are new."""
    hits: dict[Node, Hit] = {}
    now: list[tuple[int, Node]] = []
    before = [(-1, node) for function in change.removed for node, _, _ in detect(function)]
    for number, pair in enumerate(change.reviewed):
        for node, problem, repair in detect(pair.new):
            hits[node] = hit_at(pair.new, node, problem, repair)
            now += [] if pair.is_only_renamed else [(number, node)]
        if pair.old and not pair.is_only_renamed:
            before += [(number, node) for node, _, _ in detect(pair.old)]
    now, _ = cancel(now, before, lambda e: (e[0], e[1].key), lambda e: e[0], lambda e: skeleton(e[1]))
    new = {node for _, node in now}
    for node, hit in hits.items():
        hit.is_new = node in new
    return list(hits.values())
