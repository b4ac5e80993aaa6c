"""The scripts' evaluation, also for an agent that remembers or whose actions have parts."""

import copy
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from dqn_vec import EVAL_EXPLORATION, GLOBALS, Episode, Purpose, derive_seed, epsilon_greedy, seed_globals
from dqn_vec_extras.train.settings import script_of


def evaluate(args: Any, agent: Any, video_dir: Path | None, purpose: Purpose, make: Callable) -> list[Episode]:
    script = script_of(args)
    if not (args.recurrent or args.branching):
        return script.evaluate(args, agent, video_dir, purpose, make)
    seed_globals(derive_seed(args.seed, GLOBALS, purpose == "choosing", 0))
    rng = np.random.default_rng(derive_seed(args.seed, EVAL_EXPLORATION))
    agent = copy.copy(agent)  # which shares the network, and has a memory of its own
    agent.q_network.eval()
    choose = agent.choice.epsilon_greedy if args.branching else epsilon_greedy
    played: dict[int, Episode] = {}
    with closing(script.Envs(args, video_dir, purpose, make)) as envs:
        envs.reset()
        if args.recurrent:
            agent.begin(envs.num_envs)
        playing = list(range(envs.num_envs))
        while len(played) < args.eval_episodes:
            step = envs.step(choose(agent, envs.obs, args.eval_epsilon, rng, envs.mask))
            if args.recurrent:
                agent.remember(step.obs, step.actions)
                agent.forget(step.done)
            for env, episode in step.finished.items():
                if playing[env] < args.eval_episodes:
                    played[playing[env]] = episode
                playing[env] += envs.num_envs
    return [played[number] for number in sorted(played)]
