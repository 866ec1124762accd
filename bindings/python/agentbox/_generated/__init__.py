"""What scripts/generate writes from the schema."""
