"""What a repository writes down about its own gaps."""
