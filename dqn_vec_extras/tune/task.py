"""What is being tuned: a script, its fixed flags and a space, and the runs that follow from them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from dqn_vec_extras.running.jobs import Job, defaults_for, plan_job
from dqn_vec_extras.tune.space import GOOD_GUESS, Params, default_space, flags_of, parse_space
from dqn_vec_runtime.errors import UserError, flag
from dqn_vec_runtime.settings.flags import typed_names
from dqn_vec_runtime.settings.values import settings_of

EVALUATIONS = 5  # in a run, unless the user gives an --eval-frequency
FIRST_SEARCH_SEED = 1001  # the final runs' seeds start at 1


class Task:
    def __init__(self, script: str, flags: list[str], words: tuple[str, ...], seeds: int, output: Path) -> None:
        self.script, self.flags, self.seeds, self.output = script, flags, seeds, output
        typed = typed_names(flags)
        self.defaults = defaults_for(script, flags)
        if chosen := sorted(typed & {"seed", "run_dir", "resume", "auto_resume", "evaluate"}):
            raise UserError(f"a search chooses its runs' seeds and folders itself; drop {flag(chosen[0])}")
        self.start = plan_job(script, flags, output)
        if self.start.settings.get("stop_return") is not None:
            raise UserError("trials are compared at the end of --total-timesteps; drop --stop-return")
        self.total = self.start.settings["total_timesteps"]
        self.eval_frequency = self.start.settings["eval_frequency"] or -(-self.total // EVALUATIONS)
        self.words = words or default_space(self.start.settings, typed)
        self.space = parse_space(self.words, self.defaults, typed)
        self.guess: Params = {}
        if words:
            self.check_values()
        elif "frame_size" not in self.start.settings:
            self.guess = {name: value for name, value in GOOD_GUESS.items() if name in self.space}

    def check_values(self) -> None:
        """Refuse a value of the user's space that the script accepts neither alone nor beside the others' first."""
        firsts = {name: axis.extremes()[0] for name, axis in self.space.items()}
        for name, axis in self.space.items():
            for value in axis.extremes():
                try:
                    self.settings({name: value})
                except UserError as error:
                    try:
                        self.settings(firsts | {name: value})
                    except UserError:
                        raise UserError(f"--space: {error}") from None

    def settings(self, params: Params) -> dict[str, Any]:
        """Those that differ from the script's defaults, apart from the seed."""
        job = plan_job(self.script, self.flags + flags_of(self.space, params), self.output)
        usual = settings_of(self.defaults) | {"seed": job.settings["seed"]}
        always = ("env_id", "atari")  # which say what the settings are for
        return {name: value for name, value in job.settings.items() if value != usual[name] or name in always}

    def identity(self) -> dict[str, Any]:
        own = {"script": Path(self.script).name, "space": sorted(self.words), "seeds_per_trial": self.seeds}
        return self.settings({}) | own | {"user_code": self.start.user_code}

    def job(self, params: Params, seed: int, folder: Path, *more: str) -> Job:
        flags = [*self.flags, *flags_of(self.space, params), "--eval-frequency", str(self.eval_frequency), *more]
        job = plan_job(self.script, [*flags, "--seed", str(seed)], self.output)
        return replace(job, folder=self.output / folder / f"seed-{seed}")
