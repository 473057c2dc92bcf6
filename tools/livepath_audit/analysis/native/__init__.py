"""What the C++ and Rust linkers share: terms, the writer of facts, and the state of a walk through a body."""
