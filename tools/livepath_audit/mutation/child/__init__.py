"""Programs that run in other processes. They import only the standard library, each other and pytest."""
