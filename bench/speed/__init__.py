"""Speed and memory, beside Reloader where it can do the same work."""
