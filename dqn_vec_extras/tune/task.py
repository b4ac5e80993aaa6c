"""What is being tuned: a script, its fixed flags and a space, and the runs that follow from them."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from dqn_vec_extras._common.earlier_defaults import earlier_defaults, left_open
from dqn_vec_extras._common.general import GENERAL, suits_general
from dqn_vec_extras._running.axes import flags_for, joined, setting_of
from dqn_vec_extras._running.jobs import Job, defaults_for, plan_job
from dqn_vec_extras.tune.scores import Score
from dqn_vec_extras.tune.space import (
    GOOD_GUESS,
    SHAPE_THE_NETWORK,
    Params,
    default_space,
    parse_space,
    space_around_general,
)
from dqn_vec_runtime import Flags, IdleSetting, UserError, flag
from dqn_vec_runtime.public.envs import NO_ENV
from dqn_vec_runtime.public.runs import RECENT_LOGS
from dqn_vec_runtime.public.settings import ENV_KWARGS, laid_over, masked, settings_of, text_in, typed_names

EVALUATIONS = 5  # in a run, unless the user gives an --eval-frequency
FIRST_SEARCH_SEED = 1001  # the final runs' seeds start at 1


def time_limits(settings: dict[str, Any], score: Score) -> list[Any]:
    """Of the env that the score comes from."""
    kwargs, wrappers = settings["env_kwargs"], settings.get("wrappers", ())
    if score == "eval":
        kwargs = laid_over(kwargs, settings.get("eval_env_kwargs", {}))
        if settings.get("eval_wrappers") is not None:
            wrappers = settings["eval_wrappers"]
    return [kwargs.get("max_episode_steps"), *(wrapper for wrapper in wrappers if "TimeLimit" in wrapper)]


class Task:
    def __init__(
        self, script: str, flags: list[str], words: tuple[str, ...], seeds: int, output: Path, is_earlier: bool = False,
        score: Score = "eval", general: bool = False,
    ) -> None:  # fmt: skip
        """A search that `is_earlier`, of version 0.1, keeps the defaults and the default space that it began with.

        With `general`, it starts from that preset, if the script can and the flags name no other.
        """
        self.script = script
        self.flags = flags
        self.seeds = seeds
        self.output = output
        self.is_earlier = is_earlier
        self.score = score
        typed = typed_names(flags)
        self.defaults = defaults_for(script, flags)
        if chosen := sorted(typed & {"seed", "run_dir", "resume", "auto_resume", "evaluate"}):
            raise UserError(f"a search chooses its runs' seeds and folders itself; drop {flag(chosen[0])}")
        self.is_around_general = (
            general and suits_general(script, self.defaults) and not typed & {"config", "init_from"}
        )
        if self.is_around_general:
            self.flags = ["--config", GENERAL, *flags]
        self.start = plan_job(script, self.flags, output)
        if self.start.settings.get("stop_return") is not None:
            raise UserError("trials are compared at the end of --total-timesteps; drop --stop-return")
        if self.start.settings["env_id"] == NO_ENV:
            raise UserError("trials are compared by what they earn in an env; give --env-id")
        if score == "reward_per_step" and "log_frequency" in {*typed, *map(setting_of, words)}:
            raise UserError("--score reward_per_step sets --log-frequency itself, from --eval-frequency; drop it")
        self.total = self.start.settings["total_timesteps"]
        self.eval_frequency = self.start.settings["eval_frequency"] or -(-self.total // EVALUATIONS)
        reads_frames = isinstance(self.defaults, Flags) and self.defaults.declared.frames is not None
        self.pinned = left_open(self.start.settings) if is_earlier else {}
        usual = (
            space_around_general(typed) if self.is_around_general else default_space(self.total, reads_frames, typed)
        )
        self.words = words or usual
        self.space = parse_space(self.words, self.defaults, typed)
        self.left_alone: set[str] = set()
        self.guess: Params = {}
        fixed = [name for name in self.space if name in SHAPE_THE_NETWORK and self.start.settings["init_from"]]
        if words:
            if fixed:
                raise UserError(f"--space: the weights of --init-from fix {flag(fixed[0])}; leave it out")
            self.check_values()
            return
        self.left_alone = set(fixed)
        self.left_alone |= self.idle_names()
        if not is_earlier:  # whose stored trials name them
            self.words = tuple(word for word in self.words if setting_of(word) not in self.left_alone)
            self.space = parse_space(self.words, self.defaults, typed)
        if not (reads_frames or self.is_around_general):
            self.guess = {name: value for name, value in GOOD_GUESS.items() if name in self.space}

    def leaves_a_flag_idle(self, params: Params) -> bool:
        try:
            self.plan(params)
        except UserError as error:
            return isinstance(error, IdleSetting)
        return False

    def idle_names(self) -> set[str]:
        """Of the space: those that have no effect in this script, and switches that a typed flag needs."""
        ends = [{name: axis.extremes()[end] for name, axis in self.space.items()} for end in (0, -1)]
        suspects = [params for params in ends if self.leaves_a_flag_idle(params)]
        return {name for params in suspects for name in params if self.leaves_a_flag_idle({name: params[name]})}

    def check_values(self) -> None:
        """Refuse a value of the user's space that the script accepts neither alone nor beside the others' first."""
        firsts = {name: axis.extremes()[0] for name, axis in self.space.items()}
        for name, axis in self.space.items():
            for value in axis.extremes():
                try:
                    job = self.plan({name: value})
                except UserError as error:
                    try:
                        job = self.plan(firsts | {name: value})
                    except UserError:
                        raise UserError(f"--space: {error}") from None
                self.check_trial(name, job.settings)

    def check_trial(self, name: str, settings: dict[str, Any]) -> None:
        if time_limits(settings, self.score) != time_limits(self.start.settings, self.score):
            raise UserError(f"--space: trials whose {flag(name)} differ in the time limit cannot be compared")
        searched = settings[name]
        if name == "env_kwargs":  # the config's are kept
            searched = {key: value for key, value in searched.items() if value != self.start.settings[name].get(key)}
        if masked({name: searched}) != {name: searched}:
            raise UserError(f"--space: {flag(name)} holds a secret, which a search would record; put it in a --config")

    def plan(self, params: Params, *more: str) -> Job:
        choice = {name: flags_for(name, value) for name, value in self.pinned.items()}
        choice |= {name: self.space[name].flags(value) for name, value in params.items() if name not in self.left_alone}
        return plan_job(self.script, [*self.flags, *joined(choice, self.defaults), *more], self.output)

    def settings(self, params: Params) -> dict[str, Any]:
        """Those that differ from the script's defaults, apart from the seed, with secrets masked."""
        job = self.plan(params)
        usual = settings_of(self.defaults) | {"seed": job.settings["seed"]}
        always = ("env_id", "atari")  # which say what the settings are for
        return masked({name: value for name, value in job.settings.items() if value != usual[name] or name in always})

    def identity(self) -> dict[str, Any]:
        own = {"script": Path(self.script).name, "space": sorted(self.words), "seeds_per_trial": self.seeds}
        if self.score != "eval":  # which searches had before there was a choice
            own["score"] = self.score
        if self.is_around_general:
            own["general"] = True
        usual = earlier_defaults(self.start.settings) if self.is_earlier else {}
        settings = {name: value for name, value in self.settings({}).items() if (name, value) not in usual.items()}
        return settings | own | {"user_code": self.start.user_code}

    def job(self, params: Params, seed: int, folder: Path, *more: str) -> Job:
        frequencies = ["--eval-frequency", str(self.eval_frequency)]
        if self.score == "reward_per_step":  # so that the summary's figure is that of the steps between two evaluations
            frequencies += ["--log-frequency", str(max(1, self.eval_frequency // RECENT_LOGS))]
        job = self.plan(params, *frequencies, *more, "--seed", str(seed))
        searched = text_in([json.loads(str(params[name])) for name in ENV_KWARGS if name in params])
        return replace(job, folder=self.output / folder / f"seed-{seed}", public_text=tuple(sorted(searched)))
