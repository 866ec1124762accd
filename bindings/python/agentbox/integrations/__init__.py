"""Adapters for other frameworks, each of which needs its own extra. docs/integrations.md describes them."""
