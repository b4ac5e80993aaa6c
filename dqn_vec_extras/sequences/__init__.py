"""Helpers of `sequence_replay` and `self_imitation`."""
