"""The run that is examined: which program made it, and its settings and networks as that program reads them."""

from pathlib import Path
from typing import Any

from dqn_vec_extras.running.jobs import load_script
from dqn_vec_runtime.agents.policy import Policy
from dqn_vec_runtime.agents.weights import model_path
from dqn_vec_runtime.checkpoints.files import list_checkpoints, step_of
from dqn_vec_runtime.errors import UserError
from dqn_vec_runtime.interface import AnyScript, Json, Make
from dqn_vec_runtime.settings.stored import holds_a_run, read_settings, settings_of_run

RECIPES = {  # by a setting that only it has
    "dueling": "rainbow",
    "demos": "gail",
    "imitation_weight": "self_imitation",
    "cql_weight": "offline",
    "memory_size": "recurrent",
    "image_channels": "multi_input",
}
EARLIER_CHECKPOINTS = 2  # that are played beside the last network


class Subject:
    def __init__(self, folder: Path, own_script: str | None, typed: Json) -> None:
        """`typed` are settings that replace the run's own."""
        if not (folder.is_dir() and holds_a_run(folder) and (stored := settings_of_run(folder))):
            raise UserError(f"{folder} is not the folder of a run of dqn-vec's; give one that has a config.json")
        if "peer" in stored:
            raise UserError(f"{folder} is a run of another library's DQN, whose network cannot be opened here")
        self.folder = folder
        summary = folder / "summary.json"
        self.summary = read_settings(summary) if summary.exists() else {}
        self.recipe = None if own_script else next((RECIPES[name] for name in RECIPES if name in stored), None)
        self.sees_frames = "frame_size" in stored
        script_name = own_script or ("dqn_vec_atari" if self.sees_frames else "dqn_vec")
        self.module = load_script(script_name)
        if not hasattr(self.module, "script"):
            raise UserError(f"--script {own_script} does not use dqn_vec_runtime; give a copy of one of the scripts")
        self.script: AnyScript = self.module.script
        self.program = load_script(self.recipe) if self.recipe else self.module
        self.command = ["-m", self.program.__name__] if self.recipe else [own_script or f"{script_name}.py"]
        self.make: Make = self.program.envs.make_env if self.recipe == "gail" else self.script.make_env

        self.has_evaluation_env = bool(stored.get("eval_env_kwargs")) or stored.get("eval_wrappers") is not None
        # What went wrong in learning shows in the env that was learned from.
        training_env: Json = {"eval_env_kwargs": {}, "eval_wrappers": None}
        self.typed = typed | training_env if self.has_evaluation_env else typed
        self.args = self.settings_for(folder)

    def settings_for(self, weights: Path) -> Any:
        is_atari_rainbow = self.recipe == "rainbow" and self.sees_frames
        args_class = self.program.AtariArgs if is_atari_rainbow else self.program.Args
        return self.program.checked(args_class(evaluate=str(weights), **self.typed))

    def load(self, weights: Path) -> Policy:
        if hasattr(self.program, "load_policy"):
            return self.program.load_policy(weights, **self.typed)
        return self.module.support.policy_of(self.settings_for(weights), self.make)

    @property
    def learns_from_rewards(self) -> bool:
        """Whether its values are meant to be the env's discounted returns."""
        return self.recipe != "gail" and getattr(self.args, "method", None) != "cloning"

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
