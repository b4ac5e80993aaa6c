"""A replay of labelled windows of consecutive steps, for any number of envs, on dqn_vec_atari.py's frame-once ring."""

from dqn_vec_extras.sequence_replay.replay import SequenceReplay, TooFewWindows, Windows

__all__ = ["SequenceReplay", "TooFewWindows", "Windows"]
