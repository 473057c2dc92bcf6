"""Tells the faults that a change introduces from those that it only moved or edited around."""

from livepath_audit.analysis.since import cancel
from livepath_audit.review.change import Change
from livepath_audit.review.model import Detector, Hit, hit_at
from livepath_audit.review.shapes import skeleton
from livepath_audit.syntax.tree import Node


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
