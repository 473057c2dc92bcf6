"""The values that decide branches, from their defaults onwards."""
