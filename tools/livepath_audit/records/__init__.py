"""Reads a project's records: the Markdown that holds its specs, Owed rows, anchors, matrices and pins."""
