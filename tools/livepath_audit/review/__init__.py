"""`audit review` and `audit affected`: what a change did, from its syntax and the call graph.

`change.py` reads both versions of each changed file and pairs up their functions. `run.py` applies each rule
in `rules/` to those pairs, and drops the findings that `waivers.py` excuses. The rules read the
language-neutral tree of `syntax/tree.py`, with the helpers in this package.
"""
