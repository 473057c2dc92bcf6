"""Turns tokens into results: detokenising, stop strings, and the parsers of tool calls and reasoning."""
