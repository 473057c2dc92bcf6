"""Rewrites a conversation for a template that would refuse, move or drop part of it."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import Any, Literal, NamedTuple

from livepath.inputs.messages import Turn, arguments_text
from livepath.text.markup import CallFormat

INSTRUCTING = ("system", "developer")
# SmolLM3 reads the variable `xml_tools`, and Phi-4-mini a key of its system message.
ToolsPlace = Literal["tools", "xml_tools", "system message"]
# A key of the message, or a `thinking` part of its content.
ReasoningPlace = Literal["reasoning", "thinking", "content"]
_REASONING_KEYS = ("reasoning", "reasoning_content", "thinking")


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


def with_tools(variables: dict[str, Any], tools: list[Any], place: ToolsPlace) -> dict[str, Any]:
    """A template's variables, with the tools where it looks for them."""
    if place == "tools":
        return variables | {"tools": tools}
    functions = [tool["function"] for tool in tools]
    if place == "xml_tools":
        return {"xml_tools": functions} | variables
    turns = variables["messages"]
    if not opening_length(turns):
        turns = [{"role": "system", "content": "You are a helpful assistant with some tools."}, *turns]
    return variables | {
        "messages": [turns[0] | {"tools": json.dumps(functions, ensure_ascii=False)}, *turns[1:]]
    }


def with_defaults_as_text(schema: Any) -> Any:
    """gpt-oss's template fails on the default of an `enum` or a `oneOf`, unless that is a string."""
    if isinstance(schema, list):
        return [with_defaults_as_text(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    is_choice = any(isinstance(schema.get(key), list) for key in ("enum", "oneOf"))
    return {
        key: json.dumps(value)
        if is_choice and key == "default" and not isinstance(value, str)
        else with_defaults_as_text(value)
        for key, value in schema.items()
    }


def with_reasoning(turn: Turn, place: ReasoningPlace) -> Turn:
    if "reasoning" not in turn or turn["role"] != "assistant" or place == "reasoning":
        return turn
    if place == "thinking":
        return turn | {"thinking": turn["reasoning"]}
    text = [{"type": "text", "text": turn["content"]}] if turn["content"] else []
    return turn | {"content": [{"type": "thinking", "thinking": turn["reasoning"]}, *text]}


def text_or_reasoning_beside_calls(turns: list[Turn]) -> Iterator[Turn]:
    """Leaves only one of the two beside a call.

    Since the user last spoke, the text joins the reasoning. Before that, templates drop reasoning anyway.
    """
    last_user = max((index for index, turn in enumerate(turns) if turn["role"] == "user"), default=-1)
    for index, turn in enumerate(turns):
        if "tool_calls" not in turn or not turn["content"]:
            yield turn
            continue
        rest = {key: value for key, value in turn.items() if key not in _REASONING_KEYS}
        thought = "\n\n".join(filter(None, (turn.get("reasoning"), turn["content"])))
        yield rest if index < last_user else rest | dict.fromkeys(_REASONING_KEYS, thought) | {"content": ""}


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


def _rounds(turns: list[Turn]) -> list[tuple[Turn, list[Turn]]]:
    """Each turn, with the results that follow it if it has calls."""
    rounds: list[tuple[Turn, list[Turn]]] = []
    for turn in turns:
        if turn["role"] == "tool" and rounds and "tool_calls" in rounds[-1][0]:
            rounds[-1][1].append(turn)
        else:
            rounds.append((turn, []))
    return rounds


def with_results_paired(turns: list[Turn]) -> Iterator[Turn]:
    """Puts results in the order of their calls and fills in ids, since templates pair them by either."""
    for turn, results in _rounds(turns):
        calls = turn.get("tool_calls", [])
        ids = {call["id"]: index for index, call in enumerate(calls)}
        if len(ids) == len(calls) and all(result.get("tool_call_id") in ids for result in results):
            yield from (turn, *sorted(results, key=lambda result: ids[result["tool_call_id"]]))
            continue
        if len(ids) < len(calls):
            calls = [call | {"id": f"{call['id']}_{index}"} for index, call in enumerate(calls)]
        yield turn | {"tool_calls": calls}
        waiting = {call["id"]: call["function"]["name"] for call in calls}
        for result in results:
            given, name = result.get("tool_call_id"), result.get("name")
            if given not in waiting:  # then it answers the first call of the tool that it names, or the first
                given = next((key for key in waiting if not name or waiting[key] == name), given)
            yield result | {"tool_call_id": given} if waiting.pop(given, None) else result


def one_call_a_turn(turns: list[Turn]) -> Iterator[Turn]:
    """Each result comes straight after its call, since such a template takes it to answer the last one."""
    for turn, results in _rounds(turns):
        if "tool_calls" not in turn:
            yield turn
        answers: dict[str | None, list[Turn]] = {}
        for result in results:
            answers.setdefault(result.get("tool_call_id"), []).append(result)
        for index, call in enumerate(turn.get("tool_calls", ())):
            yield ({"role": turn["role"], "content": ""} if index else turn) | {"tool_calls": [call]}
            yield from answers.pop(call["id"], ())
        yield from chain.from_iterable(answers.values())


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
