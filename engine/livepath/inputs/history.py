"""Rewrites a conversation for a template that would refuse, move or drop part of it."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from livepath.inputs.messages import Turn, arguments_text
from livepath.text.formats import CallFormat

INSTRUCTING = ("system", "developer")


class CallShape(NamedTuple):
    """How a template wants a past call."""

    text_arguments: bool
    null_content: bool
    short_ids: bool


def merge_opening(turns: list[Turn]) -> list[Turn]:
    """Makes one message of the system messages at the start."""
    count = opening_length(turns)
    return [_merged(turns[:count], turns[0]["role"]), *turns[count:]] if count > 1 else turns


def opening_length(turns: list[Turn]) -> int:
    return next((index for index, turn in enumerate(turns) if turn["role"] not in INSTRUCTING), len(turns))


def fold_system(turns: list[Turn], keep: int) -> list[Turn]:
    """Folds each system message after the first `keep` turns into the user's turn beside it.

    Moving it to the top instead would change the start of the prompt, and so lose the cache of all the rest.
    """
    runs = [
        list(run) for _, run in groupby(turns[keep:], lambda turn: turn["role"] in (*INSTRUCTING, "user"))
    ]
    folded = turns[:keep]
    for run in runs:
        roles = {turn["role"] for turn in run}
        if roles.isdisjoint(INSTRUCTING):
            folded += run
        elif "user" not in roles and folded and folded[-1]["role"] == "tool":
            folded[-1] = _merged([folded[-1], *run], "tool")
        else:
            folded.append(_merged(run, "user"))
    return folded


def _merged(turns: Sequence[Turn], role: str) -> Turn:
    content = "\n\n".join(turn["content"] for turn in turns if turn["content"])
    return {**turns[0], "role": role, "content": content}


def join_user_turns(turns: list[Turn], after: str) -> list[Turn]:
    """Folds each user's turn into the one before it, if that has the role `after`."""
    runs: list[list[Turn]] = []
    for turn in turns:
        if turn["role"] == "user" and runs and runs[-1][0]["role"] == after:
            runs[-1].append(turn)
        else:
            runs.append([turn])
    return [_merged(run, after) if run[1:] else run[0] for run in runs]


def describe_tools(turns: list[Turn], tools: list[Any], layout: CallFormat) -> list[Turn]:
    """Adds the tools, and how to call one, to the system message."""
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    example = layout.write([("FUNCTION_NAME", '{"PARAMETER": "VALUE"}')])
    text = (
        f"You can call these functions:\n{listed}\n\n"
        f"To call one, reply in exactly this form:\n{example}\nIf none of them helps, answer directly."
    )
    count = opening_length(turns)
    return [_merged([*turns[:count], {"content": text}], "system"), *turns[count:]]


def calls_as_content(turn: Turn, layout: CallFormat) -> Turn:
    if "tool_calls" not in turn:
        return turn
    calls = layout.write((call["function"]["name"], arguments_text(call)) for call in turn["tool_calls"])
    rest = {key: value for key, value in turn.items() if key != "tool_calls"}
    return rest | {"content": f"{turn['content']}\n{calls}" if turn["content"] else calls}


def results_as_user(turns: list[Turn]) -> Iterator[Turn]:
    for _, group in groupby(turns, lambda turn: turn["role"] in ("tool", "user")):
        run = list(group)
        if any(turn["role"] == "tool" for turn in run):
            yield _merged([{"content": _as_user_text(turn)} for turn in run], "user")
        else:
            yield from run


def _as_user_text(turn: Turn) -> str:
    return (
        f"<tool_response>\n{turn['content']}\n</tool_response>" if turn["role"] == "tool" else turn["content"]
    )


def calls_apart_from_text(turns: list[Turn]) -> Iterator[Turn]:
    for turn in turns:
        if "tool_calls" in turn and turn["content"]:
            yield {"role": turn["role"], "content": turn["content"]}
            yield turn | {"content": ""}
        else:
            yield turn


def one_call_a_turn(turns: list[Turn]) -> Iterator[Turn]:
    for turn in turns:
        if "tool_calls" not in turn:
            yield turn
        for index, call in enumerate(turn.get("tool_calls", ())):
            yield ({"role": turn["role"], "content": ""} if index else turn) | {"tool_calls": [call]}


def in_shape(turn: Turn, shape: CallShape) -> Turn:
    turn = dict(turn)
    if shape.short_ids and turn["role"] == "tool":
        turn["tool_call_id"] = _short_id(turn.get("tool_call_id", "call"))
    if "tool_calls" in turn:
        turn["tool_calls"] = [_call_in_shape(call, shape) for call in turn["tool_calls"]]
        if shape.null_content:
            turn["content"] = turn["content"] or None
    return turn


def _call_in_shape(call: dict[str, Any], shape: CallShape) -> dict[str, Any]:
    function = call["function"] | ({"arguments": arguments_text(call)} if shape.text_arguments else {})
    return call | {"id": _short_id(call["id"]) if shape.short_ids else call["id"], "function": function}


def _short_id(given: str) -> str:
    """Mistral's templates insist on nine letters or digits."""
    if len(given) == 9 and given.isalnum():
        return given
    return hashlib.sha256(given.encode(errors="replace")).hexdigest()[:9]
