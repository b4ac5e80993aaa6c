"""The multi-input recipe beside Stable-Baselines3's MultiInputPolicy: steps a second, and bytes of replay."""

import io
import tempfile
import time
from contextlib import closing, redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env

import dqn_vec
from dqn_vec_extras import multi_input
from dqn_vec_extras._agent.networks import observed_parts
from dqn_vec_extras._common.options import at_least
from dqn_vec_extras._common.writing import update_results
from dqn_vec_extras.parts.packed_replay import PackedReplay
from dqn_vec_runtime import UserError, plain_errors
from dqn_vec_runtime.public.runs import leaves
from dqn_vec_runtime.public.settings import parse_flags

# SB3's own network, loss and clipping. At these sizes of image, the recipe's convolutions are SB3's too.
WORK = multi_input.Args(
    hidden_sizes=(64, 64), huber=True, max_grad_norm=10, batch_size=32, train_frequency=4, learning_rate=1e-4,
    total_timesteps=400, learning_starts=40, target_network_frequency=200, exploration_fraction=0.1, buffer_size=4000,
    eval_episodes=1, eval_max_steps=1, device="cpu",
)  # fmt: skip
ENVS: dict[str, dict[str, Any]] = {
    "SimpleMultiObsEnv, 64x64 grey": {"env_id": "stable_baselines3.common.envs:SimpleMultiObsEnv"},
    "Parcels, 84x84 RGB": {"env_id": "dqn_vec_extras.parcels:Parcels-v0", "env_kwargs": {"parcel_pixels": 21}},
}


@dataclass
class Options:
    """Measure the multi-input recipe and SB3 in turn, on one thread. Run nothing else meanwhile."""

    rounds: int = 5
    """runs of each on each env, after one that warms up"""
    results: Path = Path("results")
    """folder of multi-input-speed.json"""


def make_sb3(args: multi_input.Args) -> DQN:
    envs = make_vec_env(partial(dqn_vec.support.load_env, args, None), args.num_envs, args.seed)
    return DQN(
        "MultiInputPolicy", envs, args.learning_rate, args.buffer_size, args.learning_starts, args.batch_size,
        train_freq=1, gradient_steps=args.num_envs // args.train_frequency,  # its train_freq counts vector steps
        target_update_interval=args.target_network_frequency, exploration_fraction=args.exploration_fraction,
        exploration_final_eps=args.end_e, seed=args.seed, device="cpu",
    )  # fmt: skip


def time_sb3(args: multi_input.Args) -> tuple[float, int]:
    """Steps a second, and the updates made."""
    model = make_sb3(args)
    torch.set_flush_denormal(True)  # as our runs do, so that neither side pays for Adam's denormals
    began = time.perf_counter()
    model.learn(args.total_timesteps, log_interval=None)  # type: ignore[arg-type]
    seconds = time.perf_counter() - began
    return model.num_timesteps / seconds, int(model.logger.name_to_value["train/n_updates"])


def time_recipe(args: multi_input.Args) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        summary = multi_input.train(replace(args, run_dir=folder))
    return summary["sps"], summary["updates"]


def bytes_in(state: Any) -> int:
    return sum(value.nbytes for _, value in leaves(state) if isinstance(value, np.ndarray | torch.Tensor))


def recipe_bytes(args: multi_input.Args) -> int:
    """Of a replay that random play has filled, since it keeps one more observation for each truncated episode."""
    rng = np.random.default_rng(args.seed)
    with closing(dqn_vec.Envs(args)) as envs:
        replay = PackedReplay(args, observed_parts(envs), dqn_vec.CPU)
        envs.reset()
        while replay.added < replay.capacity:
            replay.add(envs.step(rng.integers(envs.num_actions, size=args.num_envs)))
    return bytes_in(replay.state_dict())


def race(args: multi_input.Args, rounds: int) -> dict[str, Any]:
    speeds: dict[str, list[float]] = {"SB3": [], "dqn-vec": []}
    for seed in range(rounds + 1):
        theirs, their_updates = time_sb3(replace(args, seed=seed))
        ours, updates = time_recipe(replace(args, seed=seed))
        if updates != their_updates:
            raise UserError(f"the recipe made {updates} updates and SB3 {their_updates}, so their speeds would mislead")
        if seed:
            speeds["SB3"].append(round(theirs, 1))
            speeds["dqn-vec"].append(round(ours, 1))
            print(f"{args.env_id}: SB3 {theirs:.0f} steps/s, dqn-vec {ours:.0f}", flush=True)
    sizes = {"SB3": bytes_in(vars(make_sb3(args).replay_buffer)), "dqn-vec": recipe_bytes(args)}
    return {"steps_per_second": speeds, "replay_bytes": sizes, "updates": updates, "transitions": args.buffer_size}


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        at_least(1, options, "rounds")
        torch.set_num_threads(1)
        races = {name: race(replace(WORK, **env), options.rounds) for name, env in ENVS.items()}
        update_results(options.results / "multi-input-speed.json", {"races": races})


if __name__ == "__main__":
    main()
