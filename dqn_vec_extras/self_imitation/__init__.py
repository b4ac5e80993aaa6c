"""Pixel DQN that also imitates its best episodes and predicts what actions lead to.

The recipe is `Learner.loss`, run by the script's own loop. With both weights at 0 it is dqn_vec_atari.py, to the bit.
"""

from dqn_vec_extras.self_imitation.settings import Args
from dqn_vec_extras.self_imitation.training import RECIPE

parse_args = RECIPE.parse_args
checked = RECIPE.checked
train = RECIPE.train
load_policy = RECIPE.load_policy
main = RECIPE.main

__all__ = ["Args", "checked", "load_policy", "main", "parse_args", "train"]
