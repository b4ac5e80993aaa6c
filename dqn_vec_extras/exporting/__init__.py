"""Helpers of `export`."""
