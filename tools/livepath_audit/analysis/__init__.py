"""From parsed files to verdicts: a package for each language, the facts that they share, and one solver."""
