"""The analysis of Python. `docs/audit/design.md` follows a file through it.

lowering/, ir, summary      one file to its instructions, and to what other files can know of it
modules, hierarchy, index   what names mean without running anything
engine/                     points-to sets in partitions, and their replay after an edit
flow/, frameworks/, roots/  what each call can call
settings/                   the values that decide branches
solver, linker              one module's partition; all of them, and what is kept between runs
rows, assembly              a partition's results as plain data; all of them as facts
"""
