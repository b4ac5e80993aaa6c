"""`check --script`: short runs that test what the scripts promise, on an edited copy or with a new env."""

import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from dqn_vec_extras._common.text import printable
from dqn_vec_extras.check import probe
from dqn_vec_extras.check.rerun import OUR_CHOICE, refuse_our_choices
from dqn_vec_extras.check.trials import Broke, Outcome, Program, in_a_process
from dqn_vec_runtime import Json, UserError, flag, say

Promise = Literal["seed", "schedule", "resume", "load", "values"]
PROMISES = {
    "seed": "the same seed gives the same weights",
    "schedule": "updates and syncs are the same at other env counts",
    "resume": "a stopped run resumes to the unbroken run's weights",
    "load": "the saved agent loads and acts as trained",
    "values": "true Q-values are learned, with terminations and time limits",
}
USUAL_STEPS, MOST_STEPS, LEAST_VECTOR_STEPS = 2000, 10**7, 20
MOST_UPDATES = 300
SECONDS_A_RUN = 5
OTHER_ENV_COUNTS = (3, 16, 7)  # 3 seldom lands on a boundary, 16 crosses several at once, and 7 stands in for either
EVALUATION_STEPS = 200
FOR_ONE_ENV = ("encoder", "network", "branching", "hindsight", "callbacks")
UNLIKE_THE_SCRIPTS = {"peers": "has its own loop", "offline": "steps no env"}


class Failed(Exception):
    """A promise does not hold. The text says what to look at."""


class Untested(Exception):
    """Nothing can be said until another promise holds."""


def shortened(settings: Json, steps: int) -> Json:
    """Changes with which a run of about this length starts to learn, syncs, and fills its replay more than once."""
    num_envs = settings["num_envs"]
    steps = max(steps // num_envs, LEAST_VECTOR_STEPS) * num_envs
    rare_enough = math.ceil(0.75 * steps * settings["gradient_steps"] / MOST_UPDATES)
    least_buffer = max(num_envs, *OTHER_ENV_COUNTS) * (settings["n_step"] + 4)
    return {
        "total_timesteps": steps,
        "learning_starts": steps // 4,
        "train_frequency": min(max(settings["train_frequency"], rare_enough), steps // 10),
        "target_network_frequency": steps // 7,
        "buffer_size": max(steps // 2, settings["batch_size"], least_buffer),
        "log_frequency": steps // 10,
        "eval_episodes": 2,
        "eval_max_steps": min(settings["eval_max_steps"] or EVALUATION_STEPS, EVALUATION_STEPS),
        "eval_frequency": 0,
        "stop_return": None,
        "save_best": False,
        "capture_video": False,
    }


def on_the_probe(settings: Json, obs_shape: tuple[int, ...], pixels: bool) -> Json:
    """Changes that keep the network and the learning rule, and learn four states in seconds."""
    shape = obs_shape[1:] if pixels else obs_shape if math.prod(obs_shape) >= len(probe.State) else [len(probe.State)]
    env = {
        "env_id": f"{probe.__name__}:Probe",
        "env_kwargs": {"shape": list(shape), "pixels": pixels, "n_step": settings["n_step"] > 1},
        "wrappers": (), "eval_env_kwargs": {}, "eval_wrappers": None, "log_info": (), "action_masks": None,
        "vector_env": "sync", "num_envs": 4, "init_from": None, "reward_scale": 1.0, "normalize_rewards": False,
    }  # fmt: skip
    learning = {
        "gamma": probe.GAMMA, "start_e": 1.0, "end_e": 1.0, "learning_rate": 3e-4 if pixels else 2e-3,
        "anneal_lr": False, "batch_size": 16 if pixels else 32, "buffer_size": 1000 + 4 * settings["n_step"],
        "total_timesteps": 1600 if pixels else 4000, "learning_starts": 100, "train_frequency": 2, "gradient_steps": 1,
        "target_network_frequency": 2, "tau": max(settings["tau"], 0.1),
    }  # fmt: skip
    return env | learning


class Checks:
    """Each method that is named for a promise raises `Failed`, or returns what it saw."""

    def __init__(self, program: Program, settings: Json, folder: Path, steps: int | None) -> None:
        self.program, self.settings, self.folder = program, settings, folder
        self.runs = 0
        self.short = shortened(self.settings, steps or USUAL_STEPS)
        self.unbroken = self.train({}, look_at=self.stop_step, seconds=math.inf if steps else SECONDS_A_RUN)
        if not self.unbroken.summary:  # the env or the network is slow
            learned_for = self.unbroken.step - self.short["learning_starts"]
            self.short = shortened(self.settings, learned_for if learned_for > 0 else self.unbroken.step // 2)
            self.unbroken = self.train({}, look_at=self.stop_step)

    @property
    def stop_step(self) -> int:
        """After the replay has filled, and between two syncs."""
        num_envs = self.settings["num_envs"]
        return round(0.65 * self.short["total_timesteps"] / num_envs) * num_envs

    def do(self, task: Callable, *arguments: Any, is_fresh: bool = False) -> Any:
        return in_a_process(task, *arguments, is_portable=self.settings["portable"], is_fresh=is_fresh)

    def new_folder(self) -> str:
        self.runs += 1
        return str(self.folder / f"run-{self.runs}")

    def train(self, changes: Json, is_fresh: bool = False, **limits: Any) -> Outcome:
        changes = self.short | {"run_dir": self.new_folder()} | changes
        return self.do(partial(self.program.train, changes, **limits), is_fresh=is_fresh)

    def seed(self) -> str:
        if not self.unbroken.summary["reproducible"]:
            where = "Its reset has to call super().reset(seed=seed), and all its draws must come from self.np_random"
            raise Failed(f"the env plays other episodes for the same seed. {where}")
        if self.train({}, is_fresh=True).weights != self.unbroken.weights:
            where = "Look for a generator made with no seed, such as np.random.default_rng(), for the clock"
            raise Failed(f"two runs differ. {where}, and for a loop over a set of strings, in the script and the env")
        return "in two processes"

    def schedule(self) -> str:
        own = self.settings["num_envs"]
        summaries = {own: self.unbroken.summary}
        for num_envs in [count for count in OTHER_ENV_COUNTS if count != own][:2]:
            summaries[num_envs] = self.train({"num_envs": num_envs}).summary
        counts = {count: (summary["updates"], summary["target_syncs"]) for count, summary in summaries.items()}
        if len(set(counts.values())) > 1:
            seen = ", ".join(f"{updates} and {syncs} with {count} envs" for count, (updates, syncs) in counts.items())
            where = "Look at `learn` and `learning_due`: a vector step may cross many boundaries, and land on none"
            raise Failed(f"the updates and syncs were {seen}. {where}")
        updates, syncs = counts[own]
        if not updates:
            raise Failed("no update was counted. Look at `learn`, and at `self.updates` in Agent.update")
        return f"{updates} and {syncs}, with {', '.join(map(str, sorted(counts)))} envs"

    def resume(self) -> str:
        run_dir = self.new_folder()
        stopped = self.train({"run_dir": run_dir}, look_at=self.stop_step, stop_at=self.stop_step)
        if stopped.state["agent.q_network"] != self.unbroken.state["agent.q_network"]:
            raise Untested("two runs with the same seed differ even before the stop")
        resumed = self.train({"run_dir": None, "resume": run_dir}, look_at=self.stop_step)
        lost = ", ".join(name for name in stopped.state if stopped.state[name] != resumed.state.get(name))
        if resumed.weights == self.unbroken.weights:
            doubt = f"; but {lost} did not come back, which may matter in a longer run" if lost else ""
            return f"stopped at step {self.stop_step:,}{doubt}"
        if not resumed.summary["reproducible"]:
            where = "See docs/reference/env-checks.md; with --vector-env ale or envpool, no resume is exact"
            raise Failed(f"the env's running episodes could not be rebuilt. {where}")
        if lost:
            raise Failed(f"{lost} did not come back. Keep all that changes in `state_dict` and `load_state_dict`")
        where = "Look for state in `learn`'s own variables, in a class's attributes, in a layer or in a wrapper"
        raise Failed(f"the weights differ, though the agent's and the replay's attributes came back. {where}")

    def load(self) -> str:
        trained = self.unbroken
        q_values, returns = self.do(self.program.load, trained.summary["run_dir"], trained.obs)
        if not np.array_equal(q_values, trained.q_values):  # type: ignore[arg-type]
            where = "A model holds only QNetwork's parameters and buffers: look for a plain tensor or number"
            raise Failed(f"its Q-values differ. {where} that changes in training, or is drawn anew at each call")
        if returns != (expected := trained.summary["eval_returns"]):
            if not trained.summary["reproducible"]:
                raise Untested("its Q-values are the same, but the env does not play the same episodes twice")
            where = "Look for state that Agent.greedy, `encode` or a wrapper uses, and that is not in the network"
            raise Failed(f"the run's last evaluation gave {expected}, and --evaluate gives {returns}. {where}")
        return "the same Q-values and returns"

    def values(self) -> str:
        if parts := [flag(name) for name in FOR_ONE_ENV if self.settings.get(name)]:
            raise Untested(f"{parts[0]} is made for the run's own env, and the true values are those of another")
        assert self.unbroken.obs is not None
        changes = self.short | on_the_probe(self.settings, self.unbroken.obs.shape[1:], self.unbroken.reads_frames)
        updates, fault = self.do(self.program.learn_probe, changes | {"run_dir": self.new_folder()})
        if fault:
            raise Failed(f"after {updates:,} updates, {fault}")
        return f"within {probe.TOLERANCE} after {updates:,} updates"


def verdict(checks: Checks, promise: str) -> bool:
    try:
        say(printable(f"ok        {PROMISES[promise]} ({getattr(checks, promise)()})"))
        return True
    except (Failed, Broke) as failure:
        say(f"FAILED    {PROMISES[promise]}:\n          {printable(str(failure))}")
    except Untested as cause:
        say(f"untested  {PROMISES[promise]}: {cause}")
    return False


def check_script(script: str, flags: list[str], only: tuple[str, ...], steps: int | None) -> bool:
    refuse_our_choices(flags, tuple(name for name in OUR_CHOICE if name != "config"))
    if script in UNLIKE_THE_SCRIPTS:
        raise UserError(f"these tests do not fit {script}, which {UNLIKE_THE_SCRIPTS[script]}; check a run of it")
    program = Program(script, flags)
    try:
        settings = in_a_process(program.settings)
    except Broke as error:
        raise UserError(str(error)) from None
    if settings.get("recurrent"):
        raise UserError(f"these tests do not fit {script} with an LSTM, which acts from a memory; check a run of it")
    with tempfile.TemporaryDirectory(prefix="dqn-vec-check-") as folder:
        try:
            checks = Checks(program, settings, Path(folder), steps)
        except Broke as error:
            raise UserError(f"{script} does not get through a short run: {error}") from None
        env_id, steps = checks.settings["env_id"], checks.short["total_timesteps"]
        say(printable(f"testing {script} on {env_id}, with runs of {steps:,} steps"))
        verdicts = [verdict(checks, promise) for promise in get_args(Promise) if promise in only or not only]
    return all(verdicts)
