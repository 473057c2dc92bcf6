"""Recording which Python functions really run."""
