"""Source in, the same facts out, for every language."""
