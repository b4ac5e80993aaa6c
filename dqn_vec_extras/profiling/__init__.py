"""Helpers of `profile_env`."""
