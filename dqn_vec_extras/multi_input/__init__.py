"""`dqn-vec train` with an encoder for each part of an observation."""

from dqn_vec_extras.multi_input.settings import Args, AtariArgs
from dqn_vec_extras.train.program import Program

PROGRAM = Program(Args, AtariArgs, goes_by_env=False)
parse_args = PROGRAM.parse_args
checked = PROGRAM.checked
train = PROGRAM.train
load_policy = PROGRAM.load_policy
main = PROGRAM.main

__all__ = ["Args", "AtariArgs", "checked", "load_policy", "main", "parse_args", "train"]
