"""For the tools: envs, their spaces, and the boundary to them."""

from dqn_vec_runtime.agents.scoring import rehearsed
from dqn_vec_runtime.base.errors import WrongBackEnd
from dqn_vec_runtime.base.interface import BATCHED
from dqn_vec_runtime.envs.checking.actions import MAX_JOINT_ACTIONS, Actions, Branches, flat_mask
from dqn_vec_runtime.envs.checking.boundary import LARGEST, CheckedEnv, boundary_of
from dqn_vec_runtime.envs.checking.fit import is_image
from dqn_vec_runtime.envs.layout import (
    Layout,
    are_numbered,
    columns_by_part,
    in_order_of_numbers,
    layout_of,
    plain_name,
)
from dqn_vec_runtime.envs.loading.arguments import where_raised
from dqn_vec_runtime.envs.loading.no_env import NO_ENV, StandIn, columns_of, write_spaces
from dqn_vec_runtime.envs.spaces import describe_space, fits_in_bytes, parts_of
from dqn_vec_runtime.envs.stepping.ale import ale_settings
from dqn_vec_runtime.envs.stepping.vector import guard_of

__all__ = [
    "Actions",
    "BATCHED",
    "Branches",
    "CheckedEnv",
    "LARGEST",
    "Layout",
    "MAX_JOINT_ACTIONS",
    "NO_ENV",
    "StandIn",
    "WrongBackEnd",
    "ale_settings",
    "are_numbered",
    "boundary_of",
    "columns_by_part",
    "columns_of",
    "describe_space",
    "fits_in_bytes",
    "flat_mask",
    "guard_of",
    "in_order_of_numbers",
    "is_image",
    "layout_of",
    "parts_of",
    "plain_name",
    "rehearsed",
    "where_raised",
    "write_spaces",
]
