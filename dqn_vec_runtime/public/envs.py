"""For the tools: envs, their spaces, and the boundary to them."""

from dqn_vec_runtime.agents.scoring import rehearsed
from dqn_vec_runtime.base.errors import WrongBackEnd
from dqn_vec_runtime.envs.checking.actions import MAX_JOINT_ACTIONS, Actions, flat_mask
from dqn_vec_runtime.envs.checking.boundary import LARGEST, CheckedEnv, boundary_of
from dqn_vec_runtime.envs.checking.fit import is_image
from dqn_vec_runtime.envs.loading.no_env import NO_ENV, StandIn, write_spaces
from dqn_vec_runtime.envs.spaces import fits_in_bytes, parts_of
from dqn_vec_runtime.envs.stepping.ale import ale_settings

__all__ = [
    "Actions",
    "CheckedEnv",
    "LARGEST",
    "MAX_JOINT_ACTIONS",
    "NO_ENV",
    "StandIn",
    "WrongBackEnd",
    "ale_settings",
    "boundary_of",
    "fits_in_bytes",
    "flat_mask",
    "is_image",
    "parts_of",
    "rehearsed",
    "write_spaces",
]
