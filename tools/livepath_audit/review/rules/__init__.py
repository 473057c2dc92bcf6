"""The rules of a review. Each takes a change, and says what it examined and what it found."""
