"""`dqn-vec train` with quantiles on, as the start of a Rainbow agent."""

from dqn_vec_extras.rainbow.settings import Args, AtariArgs
from dqn_vec_extras.train.program import Program

PROGRAM = Program(Args, AtariArgs)
parse_args = PROGRAM.parse_args
checked = PROGRAM.checked
train = PROGRAM.train
load_policy = PROGRAM.load_policy
main = PROGRAM.main

__all__ = ["Args", "AtariArgs", "checked", "load_policy", "main", "parse_args", "train"]
