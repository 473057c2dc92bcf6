"""How often the audit is wrong on real Python programs, and how fast it is, beside vulture."""
