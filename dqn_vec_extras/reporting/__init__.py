"""Helpers of `report`."""
