"""Helpers of `scenarios`."""
