"""Mutation testing: change the code in a scratch copy, and see whether a test notices.

`edits/` turns a described change into new file contents. A scenario pairs those with a test command, and
`run.py` runs scenarios in parallel. `scenario.py` runs one: first the baseline, then the mutant, and last
`load_check.py`, which makes sure that the command really ran the mutant.
"""
