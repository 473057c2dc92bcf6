"""What the C++ and Rust front ends share: tree-sitter helpers, terms, and the walk through a body."""
