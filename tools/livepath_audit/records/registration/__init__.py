"""Which tests a project's runners would run, read from its files without running anything."""
