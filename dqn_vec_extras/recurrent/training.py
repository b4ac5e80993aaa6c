"""Running the script's loop on the recipe's agent and replay, and evaluating an agent that remembers."""

import copy
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import dqn_vec
import dqn_vec_runtime as runtime
from dqn_vec import EVAL_EXPLORATION, GLOBALS, Envs, Episode, Purpose, derive_seed
from dqn_vec_extras.recurrent.learner import Learner, make_agent
from dqn_vec_extras.recurrent.replay import Replay
from dqn_vec_extras.recurrent.settings import FIXED_ON_RESUME, Args, check_room, check_settings
from dqn_vec_runtime.agents.policy import Policy
from dqn_vec_runtime.errors import plain_errors


def evaluate(args: Args, agent: Learner, video_dir: Path | None, purpose: Purpose, make: Callable) -> list[Episode]:
    """The script's episodes, played by a copy of the agent that shares its network and has a state of its own."""
    dqn_vec.seed_globals(derive_seed(args.seed, GLOBALS, purpose == "choosing", 0))
    rng = np.random.default_rng(derive_seed(args.seed, EVAL_EXPLORATION))
    agent = copy.copy(agent)
    agent.q_network.eval()
    with closing(Envs(args, video_dir, purpose, make)) as envs:
        envs.reset()
        agent.begin(envs.num_envs)
        played: dict[int, Episode] = {}
        playing = list(range(envs.num_envs))
        while len(played) < args.eval_episodes:
            step = envs.step(dqn_vec.epsilon_greedy(agent, envs.obs, args.eval_epsilon, rng, envs.mask))
            agent.remember(step.obs, step.actions)
            agent.forget(step.done)
            for env, episode in step.finished.items():
                if playing[env] < args.eval_episodes:
                    played[playing[env]] = episode
                playing[env] += envs.num_envs
    return [played[number] for number in sorted(played)]


# The runtime builds, loads and scores the recipe's agent where it would the script's.
own: dict[str, Any] = {"make_agent": make_agent, "evaluate": evaluate}
script = replace(dqn_vec.script, args_class=Args, fixed_on_resume=FIXED_ON_RESUME, **own)
support = runtime.Support(script)
parse_args = support.parse_args


class Run(dqn_vec.Run):
    fixed_on_resume = FIXED_ON_RESUME
    script = script


def checked(args: Args) -> Args:
    args = support.checked(args)
    check_settings(args)
    return args


def train(args: Args, on_evaluation: Callable[[int, dict[str, Any]], Any] | None = None) -> dict[str, Any]:
    """Run the recipe and return the summary."""
    args = checked(args)
    if summary := support.without_training(args):
        return summary
    with Run(args, on_evaluation) as run, closing(Envs(args, run.video_dir)) as envs:
        check_room(args, envs.obs_shape, run.device)
        agent = make_agent(args, envs)
        replay: Any = Replay(agent, envs)
        run.start(envs, agent, replay)
        dqn_vec.learn(args, run, envs, agent, replay)
        return run.finish()


def load_policy(path: str | Path, **settings: Any) -> Policy:
    """As the script's `load_policy`. Call the policy's `reset()` before each episode."""
    return support.load_policy(path, **settings)


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        train(parse_args(argv))
