"""Compiles what a request demands of its answer, a schema or a tool call, into a constraint on its tokens."""

import json
import threading
from collections import OrderedDict
from collections.abc import Set
from functools import cached_property
from typing import TYPE_CHECKING, Any

from livepath.config import EngineSettings
from livepath.errors import RequestError
from livepath.inputs.grammar_vocabulary import grammar_vocabulary
from livepath.inputs.grammars import AnswerGrammar
from livepath.inputs.messages import escaped
from livepath.inputs.sandbox import JobFailed, Sandbox
from livepath.sampling.params import StructuredOutputsParams
from livepath.structured.gbnf import is_gbnf, token_names
from livepath.text import AnswerStyle, Tokenizer
from livepath.text.tools import Tool

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

# Enough to indent, and too little for a model to spend its tokens on.
_WHITESPACE = r"[ ]|\n[ \t]{0,20}"
_KEPT_GRAMMARS = 32
_OUTPUT = "structured_outputs"

Part = tuple[str, Any]  # json, regex, lark or gbnf, and what `compile_grammar` takes for that kind


class GrammarCompiler:
    """Compiles grammars in the sandbox, and caches the recent ones. Any thread may call it."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        vocab_size: int,
        end_ids: Set[int],
        settings: EngineSettings,
        sandbox: Sandbox,
    ) -> None:
        self._tokenizer = tokenizer
        self._vocab_size = vocab_size
        self._end_ids = end_ids
        self._settings = settings
        self._sandbox = sandbox
        self._kept: OrderedDict[str, LLMatcher] = OrderedDict()
        self._keeping = threading.Lock()

    def matcher(
        self, style: AnswerStyle, output: StructuredOutputsParams | None, salt: bytes
    ) -> "LLMatcher | None":
        """A matcher at its start, or None if the answer is free. It is reused only under the same salt."""
        parts: dict[str, Part] = {}
        if output is not None and not style.must_call:
            parts["output"] = self._output_part(output)
        elif not style.must_call and not any(tool.is_strict for tool in style.tools.values()):
            return None
        param = _OUTPUT if parts else "tools"
        # A tool that is neither forced nor strict may have any arguments.
        binding = [tool for tool in style.tools.values() if style.must_call or tool.is_strict]
        self._measured([tool.parameters for tool in binding], "tools")
        for index, tool in enumerate(style.tools.values()):
            parts[f"tool{index}"] = self._tool_part(tool, style.must_call or tool.is_strict)
        whole = AnswerGrammar(style, self._control_id).write(has_output="output" in parts)
        return self._compiled({"whole": ("lark", whole)} | parts, param, salt)

    def _output_part(self, output: StructuredOutputsParams) -> Part:
        if output.regex is not None:
            return "regex", self._measured(output.regex, _OUTPUT)
        if output.grammar is not None:
            text = self._measured(output.grammar, _OUTPUT).removeprefix("\ufeff")
            return ("gbnf", (text, self._named_tokens(text))) if is_gbnf(text) else ("lark", text)
        if output.choice is not None:
            self._measured(output.choice, _OUTPUT)
            return "lark", "start: CHOICE\nCHOICE: " + " | ".join(map(json.dumps, output.choice))
        schema = self._schema({"type": "object"} if output.json is None else output.json, _OUTPUT)
        pattern = self._measured(output.whitespace_pattern or _WHITESPACE, _OUTPUT)
        compact = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
        is_compact = output.disable_any_whitespace or self._settings.disable_any_whitespace
        options = compact if is_compact else {"whitespace_pattern": pattern}
        return "json", (schema, options)

    def _named_tokens(self, grammar: str) -> dict[str, int]:
        ids = {name: self._tokenizer.token_id(name) for name in sorted(token_names(grammar))}
        return {name: token for name, token in ids.items() if token is not None}

    def _tool_part(self, tool: Tool, is_binding: bool) -> Part:
        schema = {"type": "object"} | (self._schema(tool.parameters, "tools") if is_binding else {})
        if schema["type"] != "object":
            raise RequestError(f"The parameters of {tool.name} must be a schema of type object.", "tools")
        if (
            is_binding
            and not schema.get("properties")
            and schema.keys() <= {"type", "properties", "required"}
        ):
            schema["additionalProperties"] = bool(schema.get("required"))
        # As in OpenAI's API, only a strict tool is promised every keyword of its schema.
        return "json", (schema, {"whitespace_pattern": _WHITESPACE, "lenient": not tool.is_strict})

    def _schema(self, given: object, param: str) -> dict[str, Any]:
        """The schema as a new dictionary, after its size and depth are checked."""
        text = self._measured(given, param)
        try:
            schema = json.loads(text.removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise RequestError(f"The schema is not valid JSON: {error}", param) from error
        if schema is not True and not isinstance(schema, dict):
            raise RequestError("The schema must be a JSON object.", param)
        return {} if schema is True else dict(escaped(schema, str, param))  # which limits its depth

    def _measured(self, given: object, param: str) -> str:
        """As text, if it is not too large."""
        try:
            text = (
                given
                if isinstance(given, str)
                else json.dumps(given, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
            )
            size = len(text.encode())
        except (TypeError, ValueError, RecursionError) as error:
            raise RequestError(f"The schema or grammar cannot be read: {error}", param) from error
        if size > (limit := self._settings.max_grammar_bytes):
            raise RequestError(
                f"The schema or grammar has {size:,} bytes; the limit is {limit:,} (--max-grammar-bytes).",
                param,
            )
        return text

    def _compiled(self, parts: dict[str, Part], param: str, salt: bytes) -> "LLMatcher":
        from llguidance import LLMatcher, LLParserLimits

        key = repr((salt, parts))
        with self._keeping:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key].deep_copy()
        try:
            grammar = self._sandbox.run("grammar", self._settings.max_grammar_seconds, parts=parts)
            matcher = LLMatcher(
                self._vocabulary, grammar, log_level=0, limits=LLParserLimits(verbose_errors=False)
            )
            matcher.compute_bitmask()  # some grammars fail only here
            if matcher.is_error():
                raise JobFailed(matcher.get_error())
        except JobFailed as error:
            raise RequestError(f"The schema or grammar cannot be enforced: {error!s:.500}", param) from error
        with self._keeping:
            self._kept[key] = matcher
            if len(self._kept) > _KEPT_GRAMMARS:
                self._kept.popitem(last=False)
            return matcher.deep_copy()

    def _control_id(self, marker: str) -> int | None:
        """The marker's token, if a grammar can only name it and not spell it."""
        token = self._tokenizer.added_id(marker)
        return token if token is not None and self._vocabulary.is_special_token(token) else None

    @cached_property
    def _vocabulary(self) -> "LLTokenizer":
        if not self._end_ids:
            raise RequestError("This model has no end token, so its output cannot be constrained.", _OUTPUT)
        try:
            return grammar_vocabulary(self._tokenizer, self._vocab_size, self._end_ids)
        except ValueError as error:
            raise RequestError(f"This model's tokenizer cannot be constrained: {error}", _OUTPUT) from error
