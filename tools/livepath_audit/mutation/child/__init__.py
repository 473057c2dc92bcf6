"""Programs that run in other processes. They use only the standard library, and import nothing of ours."""
