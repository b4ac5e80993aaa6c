"""A run's checkpoints: what goes into one, and which one a resume takes."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dqn_vec_runtime.base.errors import DamagedFile, UserError, tell
from dqn_vec_runtime.base.interface import BATCHED, AnyScript, Json, Part, Run
from dqn_vec_runtime.base.seeds import global_random_state, set_global_random_state
from dqn_vec_runtime.checkpoints import migrations, optimizers
from dqn_vec_runtime.checkpoints.added_state import AddedState
from dqn_vec_runtime.checkpoints.pieces import Pieces
from dqn_vec_runtime.envs.stepping.vector import guard_of
from dqn_vec_runtime.folder import tensors
from dqn_vec_runtime.folder.weights import check_finite, misfit
from dqn_vec_runtime.settings.merging import check_unchanged
from dqn_vec_runtime.settings.values import settings_of

COUNTERS = ("global_step", "learned_until", "episodes", "seconds")  # of the script's `Run`


class Checkpoints:
    def __init__(self, run: Run, run_dir: Path, parts: dict[str, Part], script: AnyScript) -> None:
        """Called before any part is loaded. `parts` are those beside the replay."""
        self.run = run
        self.run_dir = run_dir
        self.parts = parts
        self.defaults = settings_of(script.args_class())
        self.fixed: tuple[str, ...] = getattr(run, "fixed_on_resume", script.fixed_on_resume)  # a recipe's may add some
        self.is_exact = True  # the resume, if there was one
        self.ring = run.replay.state_dict().get("ring", {})
        self.pieces = Pieces(run.replay, self.ring, run_dir / "checkpoints")
        states = {name: part.state_dict() for name, part in parts.items()}
        self.first_groups = optimizers.groups_in(states)
        self.added_state = AddedState.of_run(run, parts)
        self.said_lost: set[str] = set()
        for name, state in states.items():
            tensors.check_loadable(name, state)

    def spaces(self) -> list[int]:
        return [*self.run.envs.obs_shape, self.run.envs.num_actions]

    def save(self, more_counters: Json) -> None:
        run = self.run
        check_finite(run.agent.q_network, run.global_step)
        checkpoint: Json = {
            "format_version": tensors.CHECKPOINT_VERSION,
            "settings": settings_of(run.args),
            "spaces": self.spaces(),
            "counters": {name: getattr(run, name) for name in COUNTERS} | more_counters,
            "recent_returns": list(run.recent_returns),
            "random": global_random_state(),
            "envs": guard_of(run.envs.vector).state_dict() | {"obs": torch.tensor(run.envs.obs)},
            "added_state": self.added_state.state_dict(),
            "first_groups": self.first_groups,
            "optimizer_class": type(run.agent.optimizer).__name__,
            "frames": self.pieces.save() if self.ring else None,
            "replay": run.replay.state_dict() | ({"ring": self.pieces.unsaved()} if self.ring else {}),
        }
        checkpoint |= {name: part.state_dict() for name, part in self.parts.items()}
        tensors.write_tensors(tensors.checkpoint_path(self.run_dir, run.global_step), checkpoint)
        self.prune(run.args.keep_checkpoints)
        lost = {*guard_of(run.envs.vector).lost_names(), *checkpoint["added_state"]["lost"]} - self.said_lost
        if lost and not run.is_over:
            self.said_lost |= lost
            tell(f"note: checkpoints cannot hold {', '.join(sorted(lost))}, so a resume will need --inexact-resume")

    def accept_loss(self, names: Sequence[str]) -> None:
        """Of state that would start again, and so change what the env or the agent does from here on."""
        if not names or self.run.is_over:
            return
        cause = f"the checkpoint could not hold {', '.join(names)}, which would start again"
        if not self.run.args.inexact_resume:
            way = "Add --inexact-resume to accept that. For later runs, keep such state in numbers, lists or arrays"
            raise UserError(f"--resume {self.run_dir}: {cause}. {way}")
        tell(f"warning: {cause}, so this run is not bit-exact")
        self.is_exact = False

    def prune(self, keep: int) -> None:
        paths = tensors.list_checkpoints(self.run_dir)
        for old in [*paths[:-keep], *self.pieces.folder.glob("*.tmp")]:
            old.unlink()
        self.pieces.prune(oldest_step=tensors.step_of(paths[-keep:][0]))

    def restore(self, check_network: Callable[[], None]) -> Json | None:
        """Load the newest whole checkpoint, and return its counters. None means that the run has to start again.

        The network is checked after the settings, so that a changed flag is refused by its name.
        """
        if not (paths := tensors.list_checkpoints(self.run_dir)):
            if (self.run_dir / "summary.json").exists():
                way = "to train its model further, start a new run with --init-from"
                raise UserError(f"--resume {self.run_dir} is finished and has no checkpoint left; {way}")
            return None
        path, checkpoint = self.newest_whole(paths)
        check_network()
        lost = self.load_parts(checkpoint)
        for damaged in paths[paths.index(path) + 1 :]:  # or pruning would keep them in place of whole ones
            damaged.replace(damaged.with_suffix(".damaged"))
        for name in COUNTERS:
            setattr(self.run, name, checkpoint["counters"][name])
        self.run.recent_returns.extend(checkpoint["recent_returns"])
        self.accept_loss(lost)
        self.load_envs(checkpoint["envs"])
        if self.run.args.total_timesteps != checkpoint["settings"]["total_timesteps"]:
            tell("note: the schedules follow the new --total-timesteps, so epsilon and the rate may rise again")
        set_global_random_state(checkpoint["random"])
        return checkpoint["counters"]

    def newest_whole(self, paths: list[Path]) -> tuple[Path, dict[str, Any]]:
        """With its pieces in the replay's ring. Only if none has all its pieces does one serve without some."""
        for salvage, path in itertools.product([False, True], reversed(paths)):
            try:
                checkpoint = tensors.read_tensors(path)
                migrations.upgrade(checkpoint, self.parts, self.ring)
                self.check_resumable(checkpoint)
                if checkpoint["frames"]:
                    self.pieces.load(checkpoint["frames"], checkpoint["replay"]["added"], salvage)
                return path, checkpoint
            except DamagedFile as error:
                if not salvage:
                    tell(f"warning: {error}, so {path.name} cannot be used as it is")
        raise UserError(f"--resume {self.run_dir}: no whole checkpoint is left, the oldest being {paths[0]}")

    def check_resumable(self, checkpoint: dict[str, Any]) -> None:
        args = self.run.args
        saved, step = checkpoint["settings"], checkpoint["counters"]["global_step"]
        fixed = self.fixed
        if {args.vector_env, saved["vector_env"]} & set(BATCHED):  # the others all build the same envs
            fixed += ("vector_env",)
        check_unchanged(settings_of(args), saved, self.defaults, fixed, self.run_dir, "on --resume")
        if checkpoint["spaces"] != self.spaces():
            raise UserError(f"--env-id {args.env_id} no longer has the observations and actions of the saved run")
        if args.total_timesteps != saved["total_timesteps"] and args.total_timesteps <= step:
            raise UserError(f"--total-timesteps {args.total_timesteps} is not past the {step} steps already made")

    def load_parts(self, checkpoint: dict[str, Any]) -> list[str]:
        """Returns the names of what could not be brought back."""
        agent = self.run.agent
        if "callbacks" in self.parts:  # which may join a run later
            checkpoint.setdefault("callbacks", self.parts["callbacks"].state_dict())
        if missing := [name for name in self.parts if name not in checkpoint]:
            raise UserError(f"--resume {self.run_dir} has no {missing[0]}; resume it with the program that started it")
        if "callbacks" in checkpoint and "callbacks" not in self.parts and not self.run.args.inexact_resume:
            way = "give them again, as train(args, callbacks=[...]), or add --inexact-resume to go on without"
            raise UserError(f"the run in {self.run_dir} had the callbacks {checkpoint['callbacks']['names']}; {way}")
        if problem := misfit(agent.q_network, checkpoint["agent"]["q_network"]):
            raise UserError(f"--resume: the checkpoint is of another network: {problem}")
        states = {name: checkpoint[name] for name in self.parts}
        was_annealed = checkpoint["settings"]["anneal_lr"]  # then the rate was no state, but followed from the step
        optimizers.apply_changed_options(states, checkpoint["first_groups"], self.first_groups, was_annealed)
        homeless = self.added_state.load_state_dict(checkpoint["added_state"])  # first, so an edit's own loading wins
        for name, part in self.parts.items():
            part.load_state_dict(states[name])
        self.run.replay.load_state_dict(checkpoint["replay"])
        if self.pieces.lost_until:
            self.run.replay.oldest = max(self.run.replay.oldest, self.pieces.lost_until)
        own = type(agent.optimizer).__name__
        if (saved := checkpoint.get("optimizer_class", own)) != own:
            way = f"make the {saved} again at the top of Agent.load_state_dict"
            raise UserError(f"--resume: the run had changed to a {saved} optimizer, and this agent has {own}; {way}")
        return checkpoint["added_state"]["lost"] + self.added_state.still_missing(homeless)

    def load_envs(self, state: dict[str, Any]) -> None:
        envs = self.run.envs
        args = self.run.args
        accepts_new_data = args.inexact_resume or bool({"env_id", "env_kwargs"} & args.chosen)
        fresh, is_exact, warning, lost = guard_of(envs.vector).rebuild(state, envs.reset, accepts_new_data)
        self.accept_loss(lost)
        if warning and not lost:
            tell(f"warning: {warning}, so this run is not bit-exact")
        parts_are_exact = all(getattr(part, "is_exact", True) for part in self.parts.values())
        self.is_exact &= is_exact and parts_are_exact and self.pieces.is_whole
        for env in np.flatnonzero(~fresh):
            envs.obs[env] = state["obs"][env].numpy()  # a stack also holds earlier frames
        if fresh.any():
            self.run.replay.truncate(fresh)
            self.run.agent.steps_to_hold[fresh] = 0
