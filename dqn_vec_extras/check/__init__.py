"""Train a stored run again and compare, or test an edited copy of a script. See docs/guides/reproducing.md."""

from dqn_vec_extras.check.command import main

__all__ = ["main"]
