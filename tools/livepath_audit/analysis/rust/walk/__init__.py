"""The second pass: walking each body once, to turn its calls, branches and writes into facts.

The walk infers a type and a term for each expression. `Body` puts it together from parts that share one
`Walk`, which holds the current place and the local variables. Each part uses only those listed after it:

| Part                            | Job                                                    |
|---------------------------------|--------------------------------------------------------|
| `Expressions`                   | One handler for each kind of syntax                    |
| `Control`, `Calls`, `Macros`    | Blocks, branches and guards; calls; macro calls        |
| `Patterns`, `Paths`, `Library`  | Bindings; names and fields; the standard library       |
"""
