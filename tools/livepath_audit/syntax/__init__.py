"""The front end: each source file is parsed here, once, into a `ParsedFile`.

`model.py` says what a parsed file offers, and `registry.py` says which language reads which suffix.
`docs/audit/languages.md` explains how to add a language.
"""
