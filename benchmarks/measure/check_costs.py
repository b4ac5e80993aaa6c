"""What the runtime's checks on an env cost: in each step of a default CartPole run, and at its start."""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import dqn_vec
from dqn_vec_extras._common.machine import describe_hardware
from dqn_vec_extras._common.writing import update_results
from dqn_vec_runtime import plain_errors
from dqn_vec_runtime.public.settings import parse_flags

# In a new process, so that nothing has been imported or built for it before.
TIME_START = """
import time, dqn_vec
began = time.perf_counter()
args = dqn_vec.checked(dqn_vec.Args(run_dir="run"))
with dqn_vec.Run(args) as run:
    envs = dqn_vec.Envs(args)
    seconds = time.perf_counter() - began
    agent = dqn_vec.make_agent(args, envs)
    replay = dqn_vec.ReplayBuffer(args, envs.obs_shape, run.device)
    began = time.perf_counter()
    run.start(envs, agent, replay)
print(seconds + time.perf_counter() - began)
"""


@dataclass
class Options:
    """Measure the checks. Run nothing else meanwhile."""

    steps: int = 500_000
    """of the run"""
    results: Path = Path("runs/figures")
    """folder of speed-cpu.json"""


class Bare:
    """The same envs with nothing of the runtime's round them, stepped in the same direct way."""

    def __init__(self, args: dqn_vec.Args) -> None:
        self.envs = [dqn_vec.make_env(args, index, args.num_envs, "training", None) for index in range(args.num_envs)]
        for env in self.envs:
            assert isinstance(env, gym.Wrapper) and isinstance(env.env, gym.Wrapper)
            env.env = env.env.env  # past the boundary
            env.reset()

    def step(self, actions: np.ndarray) -> list[np.ndarray]:
        rows = []
        for env, action in zip(self.envs, actions.tolist(), strict=True):
            obs, reward, terminated, truncated, _ = env.step(action)
            rows.append((env.reset()[0] if terminated or truncated else obs, reward, terminated, truncated))
        return list(map(np.array, zip(*rows, strict=True)))


def without_checks(args: dqn_vec.Args) -> Any:
    """The runtime's vector env, which still batches the infos and records episodes for a resume."""
    vector = dqn_vec.Envs(args).vector
    for env in vector.env.envs:
        env.env.env = env.boundary.env
    vector.check_finite = lambda obs, first_env=0: None
    vector.reset()
    return vector


class Stopwatch:
    def __init__(self, step: Callable[[np.ndarray], Any]) -> None:
        self.step, self.seconds = step, 0.0

    def __call__(self, actions: np.ndarray) -> Any:
        began = time.perf_counter()
        result = self.step(actions)
        self.seconds += time.perf_counter() - began
        return result


class Triplets(gym.vector.VectorWrapper):
    """Plays each step in all three ways. They take turns to go first, since the later ones find warm caches."""

    def __init__(self, env: Any, args: dqn_vec.Args) -> None:
        super().__init__(env)
        ways = [Stopwatch(each.step) for each in (env, without_checks(args), Bare(args))]
        self.checked, self.unchecked, self.bare = ways
        self.orders = itertools.cycle(itertools.permutations(ways))

    def step(self, actions: Any) -> Any:
        results = {way: way(actions) for way in next(self.orders)}
        return results[self.checked]


def share_of_a_run(steps: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        args = dqn_vec.checked(dqn_vec.Args(total_timesteps=steps, device="cpu", run_dir=folder))
        with dqn_vec.Run(args) as run, closing(dqn_vec.Envs(args)) as envs:
            envs.vector = ways = Triplets(envs.vector, args)
            agent = dqn_vec.make_agent(args, envs)
            replay = dqn_vec.ReplayBuffer(args, envs.obs_shape, run.device)
            run.start(envs, agent, replay)
            dqn_vec.learn(args, run, envs, agent, replay)
    return {
        "steps": steps,
        "run_seconds": round(run.seconds - ways.unchecked.seconds - ways.bare.seconds, 2),
        "check_seconds": round(ways.checked.seconds - ways.unchecked.seconds, 2),
        "record_seconds": round(ways.unchecked.seconds - ways.bare.seconds, 2),
    }


def seconds_to_start() -> float:
    with tempfile.TemporaryDirectory() as folder:
        program = f"import sys; sys.path.insert(0, {str(Path(dqn_vec.__file__).parent)!r})\n{TIME_START}"
        done = subprocess.run([sys.executable, "-c", program], cwd=folder, check=True, capture_output=True, text=True)
    return float(done.stdout.splitlines()[-1])


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        start = statistics.median(seconds_to_start() for _ in range(3))
        figures = share_of_a_run(options.steps) | {"start_seconds": round(start, 2)}
        update_results(options.results / "speed-cpu.json", {"checks": figures, "hardware": describe_hardware()})


if __name__ == "__main__":
    main()
