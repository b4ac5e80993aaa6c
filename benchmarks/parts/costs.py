"""Each part's time and memory, beside the plain agent's, on one env."""

import io
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import torch
from torch import nn

from dqn_vec_extras import train
from dqn_vec_runtime.public.runs import leaves, watched

COMMON = "--env-id benchmarks.parts.envs:Reach --total-timesteps 8000 --learning-starts 1000 --eval-episodes 1"
TIMED_FROM = 2000
PARTS = {
    "none": "",
    "--multi-input": "--multi-input",
    "--encoder": "--encoder stable_baselines3.common.torch_layers:CombinedExtractor",
    "--network": f"--network {__name__}:Dense",
    "--recurrent": "--recurrent --batch-size 16",
    **{
        name: name
        for name in "--dueling --quantile --categorical --noisy --branching --prioritized --hindsight".split()
    },
    "--munchausen": "--munchausen",
    "--average-target": "--average-target",
    "--final-n-step": "--n-step 10 --final-n-step 3 --schedule-steps 2000",
    "--reset-at": "--reset-at 5000",
    "--weight-decay": "--weight-decay 0.1",
    "--callbacks": f"--callbacks {__name__}:Idle",
}


class Dense(nn.Sequential):
    """The script's layers, as a user's own network."""

    def __init__(self, observation_space: Any, action_space: Any) -> None:
        super().__init__(nn.Linear(6, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 9))

    def forward(self, obs: Any) -> Any:
        return super().forward(torch.cat(list(obs.values()), 1))


class Idle:
    def on_step(self, run: Any) -> None:
        """The cost of being called, and no more."""


def bytes_in(part: Any) -> int:
    return sum(value.nbytes for _, value in leaves(part.state_dict()) if isinstance(value, torch.Tensor))


def cost_of(flags: str, seed: int) -> dict[str, float]:
    found: dict[str, float] = {}

    def watch(run: Any) -> None:
        if run.global_step == TIMED_FROM:
            found["microseconds"] = run.seconds
        if run.is_over:
            found["microseconds"] = 1e6 * (run.seconds - found["microseconds"]) / (run.global_step - TIMED_FROM)
            found.update(agent_bytes=bytes_in(run.agent), replay_bytes=bytes_in(run.replay))

    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        with watched(watch):
            train.train(train.parse_args([*f"{COMMON} {flags} --seed {seed} --device cpu --run-dir".split(), folder]))
    return found


def costs(seeds: range) -> dict[str, Any]:
    figures: dict[str, Any] = {name: {"microseconds": []} for name in PARTS}
    for seed in seeds:
        for name, flags in PARTS.items():
            found = cost_of(flags, seed)
            figures[name]["microseconds"].append(round(found.pop("microseconds"), 1))
            figures[name] |= found
    return figures
