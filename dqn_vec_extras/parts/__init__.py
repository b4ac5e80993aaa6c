"""The parts of `dqn-vec train`, one in each file."""

from typing import TYPE_CHECKING

# The base of a class that is mixed into either script's agent. Only a type checker takes it for one of them.
if TYPE_CHECKING:
    from dqn_vec import Agent as AnyAgent
else:
    AnyAgent = object

__all__ = ["AnyAgent"]
