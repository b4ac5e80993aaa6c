"""Building the recipe's network and replay, and running the script's loop on them."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium as gym

import dqn_vec
from dqn_vec_extras.multi_input.network import QNetwork
from dqn_vec_extras.multi_input.replay import Replay
from dqn_vec_extras.multi_input.settings import FIXED_ON_RESUME, Args, finish_settings, refuse_unused_sizes
from dqn_vec_runtime import Support, plain_errors
from dqn_vec_runtime.public.envs import parts_of


def observed_parts(envs: dqn_vec.Envs) -> list[gym.Space]:
    """In the order in which they lie in a flat observation."""
    return [part for _, part in parts_of(envs.vector.metadata["observation_space"])]


def make_agent(args: Any, envs: dqn_vec.Envs) -> dqn_vec.Agent:
    network: Any = QNetwork(args, observed_parts(envs), envs.num_actions)
    return dqn_vec.Agent(args, network, dqn_vec.choose_device(args))


# Given the recipe's settings and agent in place of the script's, the runtime also loads and scores the recipe's runs.
support = Support(
    dqn_vec.script.for_recipe(
        Args,
        fixed_on_resume=FIXED_ON_RESUME,
        make_agent=make_agent,
        finish_settings=finish_settings,
        encodes_parts=True,
    )
)
parse_args = support.parse_args
checked = support.checked
load_policy = support.load_policy


def train(args: Args, on_evaluation: Callable[[int, dict[str, Any]], Any] | None = None) -> dict[str, Any]:
    """Run the recipe and return the summary."""
    args = checked(args)
    if summary := support.without_training(args, on_evaluation=on_evaluation):
        return summary
    with dqn_vec.Run(args, on_evaluation) as run, closing(dqn_vec.Envs(args, run.video_dir)) as envs:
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
