"""The walk through one body. Each class extends the last:

`state`, `expressions`, `settings`, `calls`, `statements`, `body`.
"""
