"""Saving an env's state and bringing it back, without pickling it."""
