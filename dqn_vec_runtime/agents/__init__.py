"""Saved agents: finding their weights, scoring them, and playing with them."""
