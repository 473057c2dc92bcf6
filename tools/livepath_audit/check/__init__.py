"""The parts of `audit check`. Each turns verdicts, records or mutation results into findings."""
