"""Play a trained agent in a window, or into a GIF or an MP4."""

from dqn_vec_extras.watch.command import Options, main, watch

__all__ = ["Options", "main", "watch"]
