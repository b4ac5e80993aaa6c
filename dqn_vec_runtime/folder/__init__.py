"""A run's files: its record, its stored settings, its weights, and other programs' files in their place."""
