"""Finds what each call can call, with a points-to analysis in the style of Andersen's.

Every register, parameter, result and field has a set of abstract values, and every instruction is a
constraint between sets. The call graph is built on the fly: a body adds its constraints only once something
is found to call it, and, as in rapid type analysis, a method is a target only once something builds its
class. The analysis ignores the order of statements, and merges the callers of a function unless it is a
decorator. What reaches code that the analysis cannot see *escapes*, and is then matched by name.

Each module is solved in a partition of its own, a `Flow`. A function that is marked `@rule`, `@shared` or
`@query` runs in the partition that owns its first argument after `flow`. See `engine/partition.py`.

The modules here import only those that come before them in this list. Where an early one needs a later one,
it calls one of the abstract methods of `Flow`.

    values, state, patterns     what sets hold; frames, call sites and the partition
    containers, types           storage in lists and dicts; annotations
    functions, classes, globals parameters and results; members and subtypes; importing
    native, escapes, handoff    what leaves the analysis, and how it is found again
    routers                     what is registered on a router that may never be included
    collections, calls          operations on containers; calling
    loading, reflection         imports and attributes by computed names
    attributes, externals       attribute access; the standard library
    interpreter, outline        the instructions, in full and by name alone
"""
