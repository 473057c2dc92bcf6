"""The walk through one body. Each class extends the last:

`state`, `expressions`, `calls`, `statements`, `body`.
"""
