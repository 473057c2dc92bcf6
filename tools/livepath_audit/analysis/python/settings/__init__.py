"""Turns the finished points-to solution into terms, slots and stores, from which the solver decides branches.

It works backwards from branch tests and parameters with defaults, and makes only the slots that those read.
What it needs to know of another module it asks with a query, so any function here may raise `Pending`, and is
then run again. Each module here imports only those before it:

    algebra, state, options, arguments, variables, results, expressions, counters
"""
