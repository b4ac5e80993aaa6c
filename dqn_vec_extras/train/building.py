"""The agent and the replay that some settings ask for."""

import copy
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras._agent.networks import branch_sizes, make_network, make_playing_network, observed_parts
from dqn_vec_extras.parts.goals import Goals
from dqn_vec_extras.parts.hindsight import Hindsight
from dqn_vec_extras.parts.packed_replay import PackedReplay
from dqn_vec_extras.parts.recurrent import Remembering
from dqn_vec_extras.parts.resets import Resets
from dqn_vec_extras.parts.some_holds import SomeHolds
from dqn_vec_extras.parts.window_replay import WindowReplay
from dqn_vec_extras.train.regimen import WithRegimen
from dqn_vec_extras.train.regimen_flags import has_schedules
from dqn_vec_extras.train.replay import Replay
from dqn_vec_runtime.public.envs import guard_of
from dqn_vec_runtime.public.system import seeded_globals


class Agent(WithRegimen, dqn_vec.Agent):
    pass


class AtariAgent(WithRegimen, dqn_vec_atari.Agent):  # type: ignore[misc]
    pass


class RecurrentAgent(Remembering, Agent):
    pass


class RecurrentAtariAgent(Remembering, AtariAgent):  # type: ignore[misc]
    pass


def agent_round(args: Any, envs: Any, network: Any) -> Any:
    plain, recurrent = (AtariAgent, RecurrentAtariAgent) if args.atari else (Agent, RecurrentAgent)
    kind: Any = recurrent if args.recurrent else plain
    agent = kind(args, network, dqn_vec.choose_device(args), branch_sizes(args, envs))
    if args.recurrent:
        agent.begin(args.num_envs)
    return agent


def make_player(args: Any, envs: Any) -> Any:
    """The agent into which a saved model is loaded."""
    return agent_round(args, envs, make_playing_network(args, envs))


def make_storage(args: Any, envs: Any, agent: Any) -> Any:
    storage: Any
    if args.recurrent:
        storage = WindowReplay(agent, envs)
    elif args.multi_input:
        storage = PackedReplay(args, observed_parts(envs), agent.device, envs.mask_size)
    elif args.atari:
        storage = dqn_vec_atari.ReplayBuffer(args, envs.obs_shape, agent.device, envs.mask_size)
    else:
        storage = dqn_vec.ReplayBuffer(args, envs.obs_shape, agent.device, envs.mask_size, envs.obs_dtype)
    if args.branching:
        storage.actions = np.tile(agent.choice.firsts, (storage.slots, 1))  # so that an empty slot has an action too
        storage.ring["actions"] = torch.from_numpy(storage.actions)
    return storage


def env_with_goals(args: Any, envs: Any, stack: ExitStack) -> Any:
    """One of this process, whose compute_reward can be called."""
    vector = guard_of(envs.vector).env
    if args.vector_env == "async":
        with seeded_globals(args.seed):
            return stack.enter_context(closing(dqn_vec.support.load_env(args, None)))
    return vector.unwrapped.envs[0] if isinstance(vector.unwrapped, gym.vector.SyncVectorEnv) else vector


def build(args: Any, envs: Any, stack: ExitStack) -> tuple[Any, Any]:
    """`stack` closes whatever is opened for them."""
    agent = agent_round(args, envs, make_network(args, envs))
    storage = make_storage(args, envs, agent)
    if args.reset_at:
        agent.resets = Resets(args, partial(make_network, args, envs))
    if args.hold_share < 1:
        agent.some_holds = SomeHolds(args, storage)
    if has_schedules(args):  # the replay puts each batch's n and gamma into this copy
        storage.args = copy.copy(args)
    hindsight = None
    if args.hindsight:
        goals = Goals(envs.vector.metadata["observation_space"], env_with_goals(args, envs, stack), args.env_id)
        agent.goal_columns = (goals.achieved, goals.desired)
        hindsight = Hindsight(storage.args, storage, goals)
    is_rainbow = args.dueling or args.quantile or args.noisy or args.munchausen  # whose stored replays have its form
    if args.prioritized or hindsight or has_schedules(args) or is_rainbow:
        return agent, Replay(args, storage, hindsight)
    return agent, storage
