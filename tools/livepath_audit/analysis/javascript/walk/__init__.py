"""The walk through one body, which adds its constraints, branches and guards. Each class extends the last:

`state`, `paths`, `expressions`, `assignments`, `calls`, `definitions`, `statements`, `body`.
"""
