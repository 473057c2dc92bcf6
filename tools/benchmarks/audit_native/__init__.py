"""The C++ and Rust verdicts, measured against compiler coverage."""
