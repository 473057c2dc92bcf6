"""The second pass: walking each body once, to turn its calls, branches and writes into facts.

The walk infers a type and a term for each expression. Its functions share one `Walk` (`state.py`), which
holds the current place and the local variables. Each module uses only those listed after it:

| Module                          | Job                                                    |
|---------------------------------|--------------------------------------------------------|
| `body`                          | Starts a walk on each function and constant            |
| `expressions`                   | One handler for each kind of syntax                    |
| `control`, `calls`, `macros`    | Blocks, branches and guards; calls; macro calls        |
| `patterns`, `paths`, `library`  | Bindings; names and fields; the standard library       |
"""
