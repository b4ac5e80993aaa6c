"""The run that is examined: which program made it, and its settings and networks as that program reads them."""

import math
from functools import cached_property
from pathlib import Path

from dqn_vec_extras._common.programs import open_run
from dqn_vec_runtime import Json, Policy, UserError
from dqn_vec_runtime.public.runs import (
    MODULES,
    RECIPES,
    holds_a_run,
    list_checkpoints,
    model_path,
    read_weights,
    settings_of_run,
    step_of,
)
from dqn_vec_runtime.public.settings import read_settings

EARLIER_CHECKPOINTS = 2  # that are played beside the last network


class Subject:
    def __init__(self, folder: Path, own_script: str | None, typed: Json) -> None:
        """`typed` are settings that replace the run's own."""
        if not (folder.is_dir() and holds_a_run(folder) and (stored := settings_of_run(folder))):
            raise UserError(f"{folder} is not the folder of a run of dqn-vec's; give one that has a config.json")
        self.program = open_run(folder, own_script)
        if self.program.name == "peers":
            raise UserError(f"{folder} is a run of another library's DQN, whose network cannot be opened here")
        self.script = self.program.script
        self.folder = folder
        summary = folder / "summary.json"
        self.summary = read_settings(summary) if summary.exists() else {}

        self.has_evaluation_env = bool(stored.get("eval_env_kwargs")) or stored.get("eval_wrappers") is not None
        # What went wrong in learning shows in the env that was learned from.
        training_env: Json = {"eval_env_kwargs": {}, "eval_wrappers": None}
        self.typed = typed | training_env if self.has_evaluation_env else typed
        self.args = self.program.settings_for(folder, **self.typed)

    @property
    def command(self) -> list[str]:
        """What follows `python`."""
        name = self.program.name
        return ["-m", MODULES[name]] if name in RECIPES else [self.program.command]

    def load(self, weights: Path) -> Policy:
        return self.program.load_policy(weights, **self.typed)

    @cached_property
    def reward_factor(self) -> float:
        """By which --normalize-rewards had multiplied the rewards, when the last network was saved."""
        if not (self.args.normalize_rewards and self.has_network):
            return 1.0
        squares, count = read_weights(self.folder)["reward_sums"].tolist()
        return self.args.reward_scale * math.sqrt(count / squares)

    @property
    def learns_from_rewards(self) -> bool:
        """Whether its values are meant to be the env's discounted returns."""
        return self.program.name != "gail" and getattr(self.args, "method", None) != "cloning"

    @property
    def has_network(self) -> bool:
        return bool(self.summary or list_checkpoints(self.folder) or any(self.folder.glob("*.cleanrl_model")))

    def network_step(self) -> int | None:
        """Of the last network. A script that ran alone and was stopped does not say."""
        checkpoints = list_checkpoints(self.folder)
        return self.summary.get("global_step", step_of(checkpoints[-1]) if checkpoints else None)

    def earlier_networks(self) -> list[Path]:
        best = model_path(self.folder, "best")
        older = list_checkpoints(self.folder)[:-1][-EARLIER_CHECKPOINTS:]
        return [best, *older] if best.exists() else older
