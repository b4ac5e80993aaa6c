"""Running the script's loop on the recipe's agent and replay, and evaluating an agent that remembers."""

import copy
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

import dqn_vec
from dqn_vec import EVAL_EXPLORATION, GLOBALS, Envs, Episode, Purpose, derive_seed
from dqn_vec_extras.recurrent.learner import Learner, make_agent
from dqn_vec_extras.recurrent.replay import Replay
from dqn_vec_extras.recurrent.settings import FIXED_ON_RESUME, Args, check_room, finish_settings
from dqn_vec_runtime import Support, plain_errors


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
support = Support(
    dqn_vec.script.for_recipe(
        Args,
        fixed_on_resume=FIXED_ON_RESUME,
        make_agent=make_agent,
        evaluate=evaluate,
        finish_settings=finish_settings,
    )
)
parse_args = support.parse_args
checked = support.checked
load_policy = support.load_policy  # call its policy's `reset()` before each episode


def train(args: Args, on_evaluation: Callable[[int, dict[str, Any]], Any] | None = None) -> dict[str, Any]:
    """Run the recipe and return the summary."""
    args = checked(args)
    if summary := support.without_training(args, on_evaluation=on_evaluation):
        return summary
    with dqn_vec.Run(args, on_evaluation) as run, closing(Envs(args, run.video_dir)) as envs:
        check_room(args, envs.obs_shape, run.device)
        agent = make_agent(args, envs)
        replay: Any = Replay(agent, envs)
        run.start(envs, agent, replay)
        dqn_vec.learn(args, run, envs, agent, replay)
        return run.finish()


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        train(parse_args(argv))
