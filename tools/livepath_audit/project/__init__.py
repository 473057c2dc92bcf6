"""The audited tree: its settings, its files and their roles."""
