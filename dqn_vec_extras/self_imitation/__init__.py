"""Pixel DQN that also imitates its best episodes and predicts what actions lead to.

The recipe is `Learner.loss`, run by the script's own loop. With both weights at 0 it is dqn_vec_atari.py, to the bit.
"""

from dqn_vec_extras.self_imitation.settings import Args
from dqn_vec_extras.self_imitation.training import checked, main, parse_args, train

__all__ = ["Args", "checked", "main", "parse_args", "train"]
