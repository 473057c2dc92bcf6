"""Turns each command's result into text, JSON, SARIF, GitHub annotations or HTML."""
