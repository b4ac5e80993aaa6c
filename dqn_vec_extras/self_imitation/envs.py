"""The recipe's envs, and the labels that they report."""

from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

import dqn_vec_atari
from dqn_vec_extras.labels import CopyLabels, Label
from dqn_vec_extras.self_imitation.settings import REWARD, Args, label_names
from dqn_vec_runtime import BATCHED, UserError
from dqn_vec_runtime.public.system import seeded_globals


def make_env(args: Args, *place: Any, labels: dict[str, Label] | None = None) -> gym.Env:
    env = dqn_vec_atari.make_env(args, *place)
    return env if args.vector_env in BATCHED else CopyLabels(env, labels or {})


def find_labels(args: Args) -> dict[str, Label]:
    """The types of the --labels that come from `info`, going by one step of a throwaway env."""
    if not (names := [name for name in label_names(args) if name != REWARD]):
        return {}
    labels = {}
    with seeded_globals(args.seed), closing(dqn_vec_atari.make_env(args, 0, 1, "scoring", None)) as env:
        legal = env.reset()[1].get("action_mask", [True])
        info = env.step(np.argmax(legal))[4]
    for name in names:
        if name not in info:
            known = ", ".join([*map(str, info), REWARD])
            raise UserError(f"--labels: {args.env_id} reports no {name!r}; it has {known}")
        try:
            labels[name] = Label.like(info[name])
        except ValueError as error:
            raise UserError(f"--labels: {name!r} cannot be predicted: {error}") from None
    return labels
