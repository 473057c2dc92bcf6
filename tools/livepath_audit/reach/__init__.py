"""From facts to verdicts, chains and findings."""
