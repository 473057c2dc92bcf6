"""The second pass: walking each body once, to turn its calls, branches and writes into facts.

The walk infers a static type and a term for each expression. Its functions share one `Walk` (`state.py`),
which holds the current place and the local variables. Each module uses only those listed after it:

| Module                      | Job                                                       |
|-----------------------------|-----------------------------------------------------------|
| `body`                      | Starts a walk on each function, field and global          |
| `expressions`, `statements` | One handler for each kind of syntax                       |
| `local_variables`           | Declarations in a body, and scope guards                  |
| `calls`                     | Name lookup and overload resolution                       |
| `library`, `bindings`       | Calls to code outside the tree, and bindings for Python   |
| `objects`                   | Arguments, conversions and constructors                   |
"""
