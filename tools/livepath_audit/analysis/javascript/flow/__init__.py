"""What each expression may hold, and so what each call may call. Each class here extends the one before it:

| Module      | Adds                                                      |
|-------------|-----------------------------------------------------------|
| `heap`      | Sets of values, the flow between them, and properties     |
| `escapes`   | What code outside the tree may do with what it is given   |
| `calls`     | Loads, stores, calls and construction                     |
| `builtins`  | The methods of arrays, maps and functions                 |
| `library`   | `Object`, promises, and the modelled packages             |
"""
