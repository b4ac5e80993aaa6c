"""The time that hindsight replay needs to flip 15 bits, ours beside SB3's."""

import io
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv

from dqn_vec_extras import train

BITS = 15
ENOUGH = 0.95
EVERY = 1000  # steps between evaluations
EPISODES = 100
STEPS = 10_000
OUR_SETTINGS: dict[str, Any] = {
    "n_step": 1,
    "gamma": 0.9,
    "train_frequency": 4,
    "learning_starts": 300,
    "target_network_frequency": 100,
}
SB3_STEPS = 100_000  # at most
SB3_SETTINGS: dict[str, Any] = {  # the quickest of those that were tried on another seed
    "learning_rate": 2e-3,
    "batch_size": 128,
    "train_freq": 1,
    "learning_starts": 1000,
    "target_update_interval": 250,
    "exploration_fraction": 0.09,
    "gamma": 0.95,
    "buffer_size": 20_000,
    "policy_kwargs": {"net_arch": [120, 84]},
}


def ours(seed: int, hindsight: bool) -> dict[str, Any]:
    """The whole run is made, and scored on other episodes than those that timed it."""
    found: dict[str, Any] = {"steps": None, "seconds": None}

    class Stopwatch:
        def on_evaluation(self, run: Any, result: dict[str, Any]) -> None:
            if found["steps"] is None and result["eval_is_success"] >= ENOUGH:
                found.update(steps=run.global_step, seconds=round(run.seconds, 2))

    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        args = train.Args(
            env_id="stable_baselines3.common.envs:BitFlippingEnv", env_kwargs={"n_bits": BITS}, hindsight=hindsight,
            config="general", **OUR_SETTINGS, total_timesteps=STEPS, eval_frequency=EVERY, eval_episodes=EPISODES,
            log_info=("is_success",), seed=seed, device="cpu", run_dir=folder,
        )  # fmt: skip
        return {"success": train.train(args, callbacks=[Stopwatch()])["eval_is_success"]} | found


def success_of(model: DQN, seed: int) -> float:
    env: Any = BitFlippingEnv(BITS)
    successes = []
    for episode in range(EPISODES):
        obs, info = env.reset(seed=seed + episode)
        for _ in range(BITS):
            if not info.get("is_success"):
                obs, _, _, _, info = env.step(model.predict(obs, deterministic=True)[0])
        successes.append(info["is_success"])
    return float(np.mean(successes))


def stable_baselines(seed: int) -> dict[str, Any]:
    """It stops at its first good evaluation, and is then scored on other episodes."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    envs = make_vec_env(partial(BitFlippingEnv, BITS), 8, seed)
    model = DQN("MultiInputPolicy", envs, replay_buffer_class=HerReplayBuffer, seed=seed, device="cpu", **SB3_SETTINGS)
    found: dict[str, Any] = {"steps": None, "seconds": None}
    began = time.perf_counter()

    def goes_on(*_: Any) -> bool:
        nonlocal began
        if model.num_timesteps % EVERY < envs.num_envs:
            now = time.perf_counter()
            if success_of(model, 10**6) >= ENOUGH:
                found.update(steps=model.num_timesteps, seconds=round(now - began, 2))
            began += time.perf_counter() - now
        return found["steps"] is None

    model.learn(SB3_STEPS, callback=goes_on)
    return {"success": success_of(model, 2 * 10**6)} | found


def bit_flipping(seeds: range) -> dict[str, Any]:
    figures: dict[str, Any] = {"hindsight": [], "sb3": [], "plain": []}
    for seed in seeds:
        figures["hindsight"].append(ours(seed, hindsight=True))
        figures["sb3"].append(stable_baselines(seed))
        figures["plain"].append(ours(seed, hindsight=False))
    return figures
