"""The tasks that need memory and the agents that are compared on them. As a program, it times each pair."""

import io
import shlex
import statistics
import tempfile
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path

from dqn_vec_extras._common.options import at_least
from dqn_vec_extras._common.programs import load_script
from dqn_vec_extras._common.writing import update_results
from dqn_vec_runtime import plain_errors
from dqn_vec_runtime.public.settings import parse_flags

SHARED = "--config presets/memory.json --num-envs 32"
POPGYM = "--reward-scale 50 --gamma 0.5 --n-step 1 --stop-return 0.99 --eval-frequency 2500 --eval-episodes 32"
TASKS = {
    "cartpole": (
        "--env-id dqn_vec_extras.memory_envs:CartPoleNoVelocity-v0 "
        "--total-timesteps 2e5 --stop-return 500 --eval-frequency 5000 --eval-episodes 32"
    ),
    "cue": "--stop-return 1 --eval-frequency 2500 --eval-episodes 100",
    "first": f"--env-id popgym:popgym-RepeatFirstEasy-v0 {POPGYM}",
    "previous": f"--env-id popgym:popgym-RepeatPreviousEasy-v0 {POPGYM}",
}
AGENTS = {"lstm": "recurrent", "stack": "dqn_vec", "plain": "dqn_vec"}  # and their scripts
CARTPOLE_LSTM = "--window 16 --burn-in 4 --hidden-sizes 64 --learning-rate 2e-3"  # chosen on seeds from 101


def flags_of(task: str, agent: str) -> str:
    words = [SHARED, TASKS[task], f"--exp-name {task}-{agent}"]
    if agent == "stack":
        words.append("--wrappers 'FrameStackObservation(4)'")
    if (task, agent) == ("cartpole", "lstm"):
        words.append(CARTPOLE_LSTM)
    return " ".join(words)


@dataclass
class Options:
    """Time short runs of each agent on each task, in turn."""

    results: Path = Path("results")
    """the folder of memory-speed.json"""
    steps: int = 1600
    """in each run, which learns from its start"""
    rounds: int = 3
    """runs of each, of which the median is kept"""


def steps_a_second(task: str, agent: str, steps: int) -> float:
    script = load_script(AGENTS[agent])
    args = script.parse_args(shlex.split(flags_of(task, agent)))
    brief = {"total_timesteps": steps, "learning_starts": 0, "eval_episodes": 1, "eval_max_steps": 1}
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        return script.train(replace(args, run_dir=folder, **brief))["sps"]


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        at_least(1, options, "steps", "rounds")
        speeds: dict[tuple[str, str], list[float]] = {(task, agent): [] for task in TASKS for agent in AGENTS}
        for pair in list(speeds) * options.rounds:
            speeds[pair].append(steps_a_second(*pair, options.steps))
        medians = {"-".join(pair): round(statistics.median(own)) for pair, own in speeds.items()}
        update_results(options.results / "memory-speed.json", {"sps": medians})


if __name__ == "__main__":
    main()
