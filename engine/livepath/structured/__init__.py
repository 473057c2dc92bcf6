"""Translates users' grammars and JSON schemas into what llguidance enforces.

This package runs in the sandbox's child process, which limits its time and memory. It raises `ValueError`
for input that it cannot translate, and imports nothing else of the engine.
"""
