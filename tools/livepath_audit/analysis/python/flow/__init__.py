"""Which functions, classes and objects can flow where, and so which call reaches which function."""
