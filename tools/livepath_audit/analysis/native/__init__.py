"""What the linkers on tree-sitter share: terms, the writer of facts, and the state of a walk."""
