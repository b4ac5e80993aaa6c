"""Building the recipe's network and replay, and running the script's loop on them."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import gymnasium as gym

import dqn_vec
from dqn_vec_extras.multi_input.network import QNetwork
from dqn_vec_extras.multi_input.replay import Replay
from dqn_vec_extras.multi_input.settings import FIXED_ON_RESUME, Args, check_sizes, refuse_unused_sizes
from dqn_vec_runtime import Support
from dqn_vec_runtime.envs.spaces import parts_of
from dqn_vec_runtime.errors import plain_errors


class Run(dqn_vec.Run):
    fixed_on_resume = FIXED_ON_RESUME


def observed_parts(envs: dqn_vec.Envs) -> list[gym.Space]:
    """In the order in which they lie in a flat observation."""
    return [part for _, part in parts_of(envs.vector.metadata["observation_space"])]


def make_agent(args: Any, envs: dqn_vec.Envs) -> dqn_vec.Agent:
    network: Any = QNetwork(args, observed_parts(envs), envs.num_actions)
    return dqn_vec.Agent(args, network, dqn_vec.choose_device(args))


# Given the recipe's settings and agent in place of the script's, the runtime also loads and scores the recipe's runs.
support = Support(replace(dqn_vec.script, args_class=Args, fixed_on_resume=FIXED_ON_RESUME, make_agent=make_agent))
parse_args, load_policy = support.parse_args, support.load_policy


def checked(args: Args) -> Args:
    args = support.checked(args)
    check_sizes(args)
    return args


def train(args: Args, on_evaluation: Callable[[int, dict[str, Any]], Any] | None = None) -> dict[str, Any]:
    """Run the recipe and return the summary."""
    args = checked(args)
    if summary := support.without_training(args):
        return summary
    with Run(args, on_evaluation) as run, closing(dqn_vec.Envs(args, run.video_dir)) as envs:
        parts = observed_parts(envs)
        refuse_unused_sizes(args, parts)
        agent = make_agent(args, envs)
        replay: Any = Replay(args, parts, run.device, envs.mask_size)
        run.start(envs, agent, replay)
        dqn_vec.learn(args, run, envs, agent, replay)
        return run.finish()


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        train(parse_args(argv))
