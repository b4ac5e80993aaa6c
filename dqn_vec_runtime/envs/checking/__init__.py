"""Holding an env to what it declares, before a run and in each step."""
