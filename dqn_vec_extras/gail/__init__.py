"""GAIL with the DQN learner: `python -m dqn_vec_extras.gail --env-id CartPole-v1 --demos DIR`.

A critic learns to tell demonstrations from replay, and its log odds are the reward. The recipe is
`Imitator.gradient_step`, run by the script's own loop.
"""

from dqn_vec_extras.gail.settings import Args
from dqn_vec_extras.gail.training import RECIPE

parse_args = RECIPE.parse_args
checked = RECIPE.checked
train = RECIPE.train
load_policy = RECIPE.load_policy
main = RECIPE.main

__all__ = ["Args", "checked", "load_policy", "main", "parse_args", "train"]
