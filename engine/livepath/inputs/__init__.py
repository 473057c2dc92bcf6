"""Turns a request into tokens and media: chat templates, tokenising, grammars and audio."""
