"""Says whether production, an opt-in setting, only a test, or nothing reaches a piece of code."""

VERSION = "0.1.0"
