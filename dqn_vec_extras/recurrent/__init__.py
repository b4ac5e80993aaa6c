"""DQN with a memory: an LSTM between the encoder and the Q-values, on the loop of dqn_vec.py.

It learns from windows of consecutive steps, with stored state and burn-in (Kapturowski et al., "Recurrent experience
replay in distributed reinforcement learning").
"""

from dqn_vec_extras.recurrent.settings import Args
from dqn_vec_extras.recurrent.training import checked, load_policy, main, parse_args, train

__all__ = ["Args", "checked", "load_policy", "main", "parse_args", "train"]
