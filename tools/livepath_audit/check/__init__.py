"""Policy: joins verdicts, records and mutation results into findings."""
