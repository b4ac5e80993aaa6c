"""The time of everything that a user calls besides training, on a small agent and a large one, beside SB3."""

import io
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import dqn_vec
from benchmarks.harness.scratch import scratch_on_disk
from dqn_vec_extras import demos, export, report
from dqn_vec_extras._common.machine import describe_hardware
from dqn_vec_extras._common.programs import load_script
from dqn_vec_extras._common.writing import update_results
from dqn_vec_runtime import plain_errors
from dqn_vec_runtime.public.runs import SeenEnough, watched
from dqn_vec_runtime.public.settings import parse_flags

Call = Callable[[], Any]
WIDE = "benchmarks.measure.long_runs:Wide-v0"
SB3_PROGRAM = """
import sys
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
env_id, width, steps, runs, folder = sys.argv[1], *map(int, sys.argv[2:5]), sys.argv[5]
for seed in range(runs):
    settings = dict(buffer_size=10_000, learning_starts=1000, batch_size=128, train_freq=5, gradient_steps=4)
    model = DQN("MlpPolicy", make_vec_env(env_id, 8), policy_kwargs={"net_arch": [width] * 2}, seed=seed, **settings)
    model.learn(steps).save(f"{folder}/{seed}")
    evaluate_policy(model, make_vec_env(env_id, 1), 1)
"""


class Size(NamedTuple):
    env_id: str
    width: int  # of both hidden layers
    transitions: int  # in the replay buffer
    batch: int  # of observations for a policy
    episodes: int  # in an evaluation
    runs: int  # in a sweep; a report has ten times as many


SIZES = {"small": Size("Acrobot-v1", 64, 4000, 32, 8, 2), "large": Size(WIDE, 512, 100_000, 10_000, 200, 4)}


@dataclass
class Options:
    """Time each interface. Run nothing else meanwhile."""

    rounds: int = 3
    results: Path = Path("runs/figures")
    """folder of interfaces.json"""


class Interfaces:
    """Each public method returns our call and SB3's, on agents that have filled their buffers."""

    def __init__(self, size: Size, folder: Path) -> None:
        self.size = size
        self.folder = folder
        self.run_dir = folder / "ours"
        self.common = ["--env-id", size.env_id, "--hidden-sizes", str(size.width), str(size.width)]
        self.steps = ["--total-timesteps", str(size.transitions), "--buffer-size", str(size.transitions)]
        self.steps += ["--learning-starts", str(size.transitions - 80), "--eval-episodes", "1"]
        dqn_vec.main([*self.common, *self.steps, "--run-dir", str(self.run_dir)])
        self.policy = dqn_vec.load_policy(self.run_dir)
        schedule: dict[str, Any] = {"buffer_size": size.transitions, "learning_starts": size.transitions - 80}
        self.model = DQN("MlpPolicy", self.make_envs(), policy_kwargs={"net_arch": [size.width] * 2}, **schedule)
        self.model.learn(size.transitions)
        self.save_sb3()
        shape: Any = self.model.observation_space.shape
        self.observations = np.random.default_rng(0).random((size.batch, *shape), np.float32)

    def make_envs(self) -> Any:
        return make_vec_env(lambda: gym.make(self.size.env_id, disable_env_checker=True), 8)

    def save_sb3(self) -> None:
        self.model.save(self.folder / "sb3")
        self.model.save_replay_buffer(self.folder / "sb3.pkl")

    def fresh_folder(self) -> str:
        return str(self.folder / str(time.time_ns()))

    def one_observation(self) -> tuple[Call, Call]:
        obs = self.observations[0]
        return lambda: self.policy(obs), lambda: self.model.predict(obs, deterministic=True)

    def batch(self) -> tuple[Call, Call]:
        obs = self.observations
        return lambda: self.policy(obs), lambda: self.model.predict(obs, deterministic=True)

    def loading(self) -> tuple[Call, Call]:
        return lambda: dqn_vec.load_policy(self.run_dir), lambda: DQN.load(self.folder / "sb3")

    def evaluation(self) -> tuple[Call, Call]:
        def theirs() -> None:
            with closing(self.make_envs()) as envs:
                evaluate_policy(DQN.load(self.folder / "sb3"), envs, self.size.episodes)

        args = dqn_vec.Args(evaluate=str(self.run_dir), eval_episodes=self.size.episodes)
        return lambda: dqn_vec.train(args), theirs

    def later_checkpoint(self) -> tuple[Call, Call]:
        """After a tenth of the buffer has been renewed."""
        return self.first_checkpoint(frequency=self.size.transitions * 9 // 10)

    def first_checkpoint(self, frequency: int = 0) -> tuple[Call, Call]:
        flags = [*self.common, *self.steps, "--checkpoint-frequency", str(frequency), "--run-dir"]

        def ours() -> float:
            seconds = []

            def save_at_the_end(run: Any) -> None:
                if run.is_over:
                    seconds.append(seconds_of(run.supervisor.save, least=0))

            with watched(save_at_the_end):
                dqn_vec.main([*flags, self.fresh_folder()])
            return seconds[0]

        return ours, self.save_sb3

    def resume(self) -> tuple[Call, Call]:
        """Until it could take the next step."""

        def ours() -> float:
            run_dir = shutil.copytree(self.run_dir, self.fresh_folder())
            seconds = []
            began = time.perf_counter()

            def stop(_run: Any) -> None:
                seconds.append(time.perf_counter() - began)
                raise SeenEnough

            with watched(stop):
                dqn_vec.train(dqn_vec.Args(resume=run_dir, total_timesteps=10**6))
            return seconds[0]

        def theirs() -> None:
            DQN.load(self.folder / "sb3", env=self.make_envs()).load_replay_buffer(self.folder / "sb3.pkl")

        return ours, theirs

    def sb3_program(self, steps: int, runs: int) -> Call:
        numbers = [str(number) for number in (self.size.width, steps, runs)]
        return lambda: run_python("-c", SB3_PROGRAM, self.size.env_id, *numbers, self.fresh_folder())

    def start_up(self) -> tuple[Call, Call]:
        flags = [*self.common, "--total-timesteps", "8", "--eval-episodes", "1", "--run-dir"]
        return lambda: run_python("-m", "dqn_vec", *flags, self.fresh_folder()), self.sb3_program(8, 1)

    def sweep(self) -> tuple[Call, Call]:
        """Beside a loop over the seeds in one process."""
        flags = [*self.common, "--total-timesteps", "4000", "--learning-starts", "1000", "--eval-episodes", "1"]
        command = ["-m", "dqn_vec_extras", "sweep", "--seeds", *map(str, range(self.size.runs)), "--output"]
        return lambda: run_python(*command, self.fresh_folder(), "--", *flags), self.sb3_program(4000, self.size.runs)

    def recipe(self, name: str) -> tuple[Call, None]:
        """100 updates, and all that comes before and after them."""
        demos_dir = self.folder / "demos"
        if not demos_dir.exists():
            demos.main([str(self.run_dir), "--output", str(demos_dir), "--episodes", "10"])
        playing = "--total-timesteps 1504 --learning-starts 500 --train-frequency 10 --buffer-size 2000".split()
        flags = {
            "offline": [*self.common, "--log", str(demos_dir), "--updates", "100"],
            "gail": [*self.common, *playing, "--demos", str(demos_dir)],
            "self_imitation": ["--config", "key-door", *self.common[2:], *playing],
        }.get(name, [*self.common, *playing])
        main = load_script(name).main
        return lambda: main([*flags, "--eval-episodes", "1", "--run-dir", self.fresh_folder()]), None

    def report(self) -> tuple[Call, None]:
        runs = Path(self.fresh_folder())
        for seed in range(10 * self.size.runs):
            flags = f"--seed {seed} --total-timesteps 2000 --eval-episodes 1 --run-dir".split()
            dqn_vec.main([*flags, str(runs / str(seed))])
        return lambda: report.main([str(runs), "--output", self.fresh_folder()]), None

    def export(self) -> tuple[Call, None]:
        return lambda: export.main([str(self.run_dir), "--output", f"{self.fresh_folder()}.onnx"]), None


def run_python(*words: str) -> None:
    subprocess.run([sys.executable, *words], check=True, capture_output=True)


def seconds_of(call: Call, least: float = 0.2) -> float:
    """A quick call is repeated. One that returns a float has timed the part of itself that counts."""
    began = time.perf_counter()
    times: list[float] = []
    while not times or time.perf_counter() - began < least:
        before = time.perf_counter()
        own = call()
        times.append(own if type(own) is float else time.perf_counter() - before)
    return statistics.median(times)


def measure(size: Size, names: list[str], rounds: int) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    with scratch_on_disk() as folder, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        interfaces = Interfaces(size, Path(folder))
        for name in names:
            sides = interfaces.recipe(name) if name in RECIPES else getattr(interfaces, name)()
            calls: dict[str, Any] = dict(zip(("dqn-vec", "SB3"), sides, strict=True))
            figures[name] = {side: [] for side, call in calls.items() if call}
            for side in list(figures[name]) * rounds:
                figures[name][side].append(float(f"{seconds_of(calls[side]):.3g}"))
            print(name, figures[name], file=sys.__stdout__, flush=True)
    return figures


NAMES = ["one_observation", "batch", "loading", "evaluation", "first_checkpoint", "later_checkpoint", "resume"]
RECIPES = ["train", "rainbow", "multi_input", "recurrent", "offline", "gail", "self_imitation"]
NAMES += ["start_up", "sweep", "report", "export", *RECIPES]


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        figures = {name: measure(size, NAMES, options.rounds) for name, size in SIZES.items()}
        update_results(options.results / "interfaces.json", figures | {"hardware": describe_hardware()})


if __name__ == "__main__":
    main()
