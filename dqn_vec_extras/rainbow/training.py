"""Building the recipe's agent and replay, and running the script's loop on them."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras.rainbow.learner import AtariLearner, Learner
from dqn_vec_extras.rainbow.network import with_parts
from dqn_vec_extras.rainbow.replay import Replay
from dqn_vec_extras.rainbow.settings import (
    AnyArgs,
    AtariArgs,
    check_quantiles_fit,
    checked,
    class_for,
    parse_args,
    script_of,
    support_for,
)
from dqn_vec_runtime import Policy, plain_errors


def build(args: AnyArgs, envs: Any, device: torch.device) -> tuple[Learner | AtariLearner, Replay]:
    """The script's agent and replay, with the recipe's parts."""
    if args.quantile:
        check_quantiles_fit(args, envs.obs_shape, envs.num_actions)
    network = with_parts(args, script_of(args).QNetwork(args, envs.obs_shape, envs.num_actions))
    if isinstance(args, AtariArgs):
        frames = dqn_vec_atari.ReplayBuffer(args, envs.obs_shape, device, envs.mask_size)
        return AtariLearner(args, network, device), Replay(args, frames)
    vectors = dqn_vec.ReplayBuffer(args, envs.obs_shape, device, envs.mask_size, envs.obs_dtype)
    return Learner(args, network, device), Replay(args, vectors)


def train(args: AnyArgs, on_evaluation: Callable[[int, dict[str, Any]], Any] | None = None) -> dict[str, Any]:
    """Run the recipe and return the summary."""
    args = checked(args)
    if summary := support_for(type(args)).without_training(args, on_evaluation=on_evaluation):
        return summary
    script = script_of(args)
    with script.Run(args, on_evaluation) as run, closing(script.Envs(args, run.video_dir)) as envs:
        agent, replay = build(args, envs, run.device)
        run.start(envs, agent, replay)
        script.learn(args, run, envs, agent, replay)
        return run.finish()


def load_policy(path: str | Path, **settings: Any) -> Policy:
    """As the scripts' `load_policy`, for a run of either kind."""
    return support_for(class_for(settings | {"evaluate": str(path)})).load_policy(path, **settings)


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        train(parse_args(argv))
