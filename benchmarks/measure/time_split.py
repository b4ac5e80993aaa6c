"""The share of an Atari run's time that each part takes."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import torch

import dqn_vec_atari as atari

PARTS = ("envs", "acting", "sampling", "updating")


def time_split(flags: list[str]) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds[name] += time.perf_counter() - began

    class Envs(atari.Envs):
        def step(self, *arguments: Any) -> atari.Step:
            with timed("envs"):
                return super().step(*arguments)

    class Agent(atari.Agent):
        def act(self, *arguments: Any, **options: Any) -> Any:
            with timed("acting"):
                return super().act(*arguments, **options)

        def update(self, *arguments: Any) -> Any:
            with timed("updating"):
                return super().update(*arguments)

    class ReplayBuffer(atari.ReplayBuffer):
        def gather(self, *arguments: Any) -> atari.Batch:
            with timed("sampling"):
                return super().gather(*arguments)

    with tempfile.TemporaryDirectory() as folder:
        args = atari.checked(atari.parse_args([*flags, "--learning-starts", "0", "--run-dir", folder]))
        with atari.Run(args) as run, closing(Envs(args)) as envs:
            agent = Agent(args, atari.QNetwork(args, envs.obs_shape, envs.num_actions), run.device)
            replay = ReplayBuffer(args, envs.obs_shape, run.device, envs.mask_size)
            run.start(envs, agent, replay)
            with timed("whole"):
                atari.learn(args, run, envs, agent, replay)
    shares = {name: round(seconds[name] / seconds["whole"], 3) for name in PARTS}
    return shares | {"the rest": round(1 - sum(shares.values()), 3)}
