"""Adapters for other frameworks, each of which needs its own extra."""
