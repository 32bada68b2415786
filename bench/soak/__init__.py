"""Thousands of changes under every fault at once. docs/reliability.md has the method."""
