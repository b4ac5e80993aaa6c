"""Learning from logged transitions: `python -m dqn_vec_extras.offline --log PATH --updates N`.

The recipe is `ConservativeAgent.loss`, conservative Q-learning (CQL). The rest reads a log into a replay.
"""

from dqn_vec_extras.offline.settings import Args
from dqn_vec_extras.offline.training import RECIPE

parse_args = RECIPE.parse_args
checked = RECIPE.checked
train = RECIPE.train
load_policy = RECIPE.load_policy
main = RECIPE.main

__all__ = ["Args", "checked", "load_policy", "main", "parse_args", "train"]
