"""Compiles as the sandbox does, and matches one byte at a time."""

from llguidance import LLMatcher, LLTokenizer

from livepath.structured.compiling import compile_grammar

BYTES = LLTokenizer("byte")


def matcher_of(kind, *definition):
    return LLMatcher(BYTES, compile_grammar({"whole": (kind, definition)}), log_level=0)


def accepts(matcher, text):
    matcher, data = matcher.deep_copy(), list(text.encode())
    return matcher.try_consume_tokens(data) == len(data) and matcher.is_accepting()
