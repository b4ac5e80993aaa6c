"""Building the env that the flags name, with its wrappers."""
