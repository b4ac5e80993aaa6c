"""Helpers of `gail` and `demos`."""
