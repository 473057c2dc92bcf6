"""The second pass: walking each body once, to turn its calls, branches and writes into facts.

The walk infers a static type and a term for each expression. `Body` puts it together from parts that share
one `Walk`, which holds the current place and the local variables. Each part uses only those listed after it:

| Part                        | Job                                                       |
|-----------------------------|-----------------------------------------------------------|
| `Statements`, `Expressions` | One handler for each kind of syntax                       |
| `Locals`                    | Declarations in a body, and scope guards                  |
| `Calls`                     | Name lookup and overload resolution                       |
| `Library`, `Bindings`       | Calls to code outside the tree, and bindings for Python   |
| `Objects`                   | Arguments, conversions and constructors                   |
"""
