"""Where users' copies of `gail` look for its pool."""

from dqn_vec_extras.imitation.demo_pool import DemoPool

__all__ = ["DemoPool"]
