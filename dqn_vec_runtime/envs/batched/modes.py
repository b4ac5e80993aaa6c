"""Holding a batched env to Gymnasium's calls, and to the autoreset mode that it declares."""

from typing import Any, NoReturn

import numpy as np
from gymnasium.vector import AutoresetMode

from dqn_vec_runtime.base.errors import UserError, briefly
from dqn_vec_runtime.base.interface import Json
from dqn_vec_runtime.envs.batched.arrays import any_of


class WrongMode(UserError):
    pass


def refuse_mode(mode: AutoresetMode, env_id: str, cause: str) -> NoReturn:
    way = 'mend the env, or its metadata["autoreset_mode"]'
    raise WrongMode(f"--env-id {env_id} declares the autoreset mode {mode.name}, but {cause}; {way}")


def unpack(result: Any, parts: tuple[str, ...], method: str, env_id: str) -> Any:
    if not (isinstance(result, tuple | list) and len(result) == len(parts) and isinstance(result[-1], dict)):
        wanted = f"({', '.join(parts)}), with one dict as the info"
        raise UserError(f"{env_id}'s {method} must return {wanted}, and not {briefly(result)}")
    return result


def unpack_reset(result: Any, env_id: str) -> tuple[Any, Json]:
    return unpack(result, ("obs", "info"), "reset", env_id)


def unpack_step(result: Any, env_id: str) -> tuple[Any, Any, Any, Any, Json]:
    return unpack(result, ("obs", "rewards", "terminated", "truncated", "info"), "step", env_id)


def check_ends(mode: AutoresetMode, obs: Any, info: Json, env_id: str) -> None:
    """Of a step in which some episode has ended."""
    final_obs = info.get("final_obs")
    if mode != AutoresetMode.SAME_STEP:
        if given := info.keys() & {"final_obs", "final_observation"}:
            refuse_mode(mode, env_id, f"gives info[{min(given)!r}], as an env does that resets in the same step")
    elif final_obs is None:
        refuse_mode(mode, env_id, 'an episode ended with no info["final_obs"]')
    elif isinstance(final_obs, np.ndarray) and isinstance(obs, np.ndarray) and np.shares_memory(final_obs, obs):
        refuse_mode(mode, env_id, 'its info["final_obs"] is the array that the reset overwrites, and no copy')


def check_reset_step(void: np.ndarray, rewards: np.ndarray, done: np.ndarray, env_id: str) -> None:
    """Under NEXT_STEP, the step after an end only resets."""
    if any_of(done & void):
        refuse_mode(AutoresetMode.NEXT_STEP, env_id, "the step after an episode's end was an end too")
    if any_of(rewards[void]):
        refuse_mode(AutoresetMode.NEXT_STEP, env_id, "the step after an episode's end paid a reward")
