"""DQN for Dict and Tuple observations that mix images, vectors and discrete parts, with an encoder for each.

The envs and the loop are dqn_vec.py's, so an observation still travels as one flat row of floats. The network and the
replay cut that row into its parts again.
"""

from dqn_vec_extras.multi_input.settings import Args
from dqn_vec_extras.multi_input.training import checked, load_policy, main, parse_args, train

__all__ = ["Args", "checked", "load_policy", "main", "parse_args", "train"]
