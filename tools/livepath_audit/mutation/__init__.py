"""Changing the code in a scratch copy, to see whether a test notices."""
