"""The walk through one body. Each class extends the last:

`state`, `expressions`, `literals`, `settings`, `calls`, `statements`, `body`.
"""
