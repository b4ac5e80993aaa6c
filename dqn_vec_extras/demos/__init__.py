"""Demonstrations: their files, a pool to sample them from, and `python -m dqn_vec_extras.demos RUN --output DIR`."""

from dqn_vec_extras.demos.command import main, record

__all__ = ["main", "record"]
