"""One agent from parts that combine, on the loop of dqn_vec.py or dqn_vec_atari.py.

With no part chosen, it is that script, to the bit. dqn_vec_extras/parts has a file for each part.
"""

from dqn_vec_extras.train.program import Program
from dqn_vec_extras.train.settings import Args, AtariArgs

PROGRAM = Program(Args, AtariArgs)
parse_args = PROGRAM.parse_args
checked = PROGRAM.checked
train = PROGRAM.train
load_policy = PROGRAM.load_policy
main = PROGRAM.main

__all__ = ["Args", "AtariArgs", "checked", "load_policy", "main", "parse_args", "train"]
