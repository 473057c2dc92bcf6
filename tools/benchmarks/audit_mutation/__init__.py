"""Measures the mutations of a change on real commits."""
