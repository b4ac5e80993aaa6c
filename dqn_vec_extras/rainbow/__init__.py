"""DQN with dueling heads, prioritized replay, quantiles, noisy layers and Munchausen targets, each behind a switch.

It runs the loop of dqn_vec.py or dqn_vec_atari.py. With every switch off, it is that script, to the bit.
`layers`, `losses` and `priorities` need only torch and numpy, so they can be copied out.
"""

from dqn_vec_extras.rainbow.settings import Args, AtariArgs, checked, parse_args
from dqn_vec_extras.rainbow.training import load_policy, main, train

__all__ = ["Args", "AtariArgs", "checked", "load_policy", "main", "parse_args", "train"]
