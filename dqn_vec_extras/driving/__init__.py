"""Helpers of the driving env in `commonroad`."""
