"""Helpers of `tune`."""
