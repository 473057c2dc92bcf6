"""Where a Python program starts."""
