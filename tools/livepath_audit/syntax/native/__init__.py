"""What the languages that are parsed with tree-sitter share: C, C++, CUDA and Rust."""
