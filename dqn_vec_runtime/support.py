"""The runtime as a script sees it. Each call only passes the settings that matter on to the module that does it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic

import gymnasium as gym

from dqn_vec_runtime import portable
from dqn_vec_runtime.agents.loading import load_agent
from dqn_vec_runtime.agents.policy import Policy
from dqn_vec_runtime.agents.scoring import rehearsed, score_saved_agent
from dqn_vec_runtime.devices import check_device, in_float32
from dqn_vec_runtime.envs import ale, fit, loading, no_env, sources, video
from dqn_vec_runtime.envs.batched.single import load_one
from dqn_vec_runtime.envs.batched.vector import guard_batch
from dqn_vec_runtime.envs.checked import CheckedEnv
from dqn_vec_runtime.envs.evaluation_env import rehearse_evaluation_env
from dqn_vec_runtime.envs.vector import GuardedVector, guard
from dqn_vec_runtime.errors import UserError, explained_system_errors
from dqn_vec_runtime.interface import BATCHED, AnyArgs, Json, Make, Purpose, Run, Script
from dqn_vec_runtime.runs.folder import finished_summary
from dqn_vec_runtime.runs.supervisor import Supervisor
from dqn_vec_runtime.seeds import seeded_globals
from dqn_vec_runtime.settings import checks, flags, merging
from dqn_vec_runtime.settings.secrets import masked
from dqn_vec_runtime.settings.values import for_evaluation, in_this_process


class Support(Generic[AnyArgs]):
    def __init__(self, script: Script[AnyArgs, Any, Any, Any]) -> None:
        self.script = script

    def parse_args(self, argv: list[str] | None = None, args_class: type[AnyArgs] | None = None) -> Any:
        """The command line's settings. `checked` then lays them over those of the files that they name."""
        return flags.parse_args(args_class or self.script.args_class, argv)

    def checked(self, args: AnyArgs) -> Any:
        """Complete settings that can work, or a UserError before anything has started."""
        sources.forget_edited_files()
        with explained_system_errors():
            args = merging.with_stored_settings(args, self.script.fixed_on_resume, self.script.path.parent)
        checks.check_settings(args)
        check_device(args.device)
        return portable.settled(args)

    def without_training(self, args: AnyArgs, make: Make | None = None) -> Json | None:
        """The result, where the settings ask for no training: --evaluate, or --auto-resume of a finished run."""
        if args.evaluate:
            with portable.pinned_for_scoring(args) as args:
                return score_saved_agent(self.script, args, make or self.script.make_env)
        if args.auto_resume and args.resume:
            return finished_summary(args)
        return None

    def load_policy(self, path: str | Path, **settings: Any) -> Policy:
        """The agent in a run folder, a checkpoint or a .cleanrl_model. `settings` are fields of `Args` that replace
        the run's own, such as the `env_id` of a model that has no config.json beside it."""
        if settings.get("portable"):
            raise UserError("a policy computes as its caller's process does, so it cannot be portable; use --evaluate")
        args_class: Any = self.script.args_class
        return self.policy_of(self.checked(args_class(evaluate=str(path), **settings)))

    def policy_of(self, args: AnyArgs, make: Make | None = None) -> Policy:
        """The agent that `args.evaluate` names. A recipe passes its own checked settings, and its `make_env`."""
        make = make or self.script.make_env
        with seeded_globals(args.seed), in_float32():
            agent = load_agent(self.script, for_evaluation(args), make)
            ready = rehearsed(make, in_this_process(agent.args), together=False)
            return Policy(agent, ready, self.script.stack_frames, ready.findings.has_masks)

    def load_env(self, args: AnyArgs, video_dir: Path | None, **kwargs: Any) -> gym.Env:
        portable.pin_worker(args)
        if args.env_id == no_env.NO_ENV:
            return no_env.stand_in_for(args.evaluate)
        filmed = {"render_mode": "rgb_array"} if video_dir else {}
        if args.vector_env in BATCHED:
            env = load_one(args, **filmed)
        else:
            env = loading.load_env(args.env_id, kwargs | args.env_kwargs | filmed, args.wrappers)
        return video.record(env, args.env_id, video_dir) if video_dir else env

    def check_env(self, env: gym.Env, args: AnyArgs, index: int, num_envs: int, purpose: Purpose) -> gym.Env:
        checked = CheckedEnv(env, args.env_id, index, args.action_masks, args.log_info)
        checked.tell_place(args.seed, num_envs, purpose)
        if self.script.stack_frames:
            shown = masked({"kwargs": args.env_kwargs, "wrappers": args.wrappers})
            fit.check_screen(checked, shown["kwargs"], shown["wrappers"])
        elif layers := len(getattr(args, "conv_channels", ())):
            fit.check_grid(checked, layers)
        else:
            fit.check_flat(checked, reads_images=hasattr(args, "image_channels"))  # the multi_input recipe's flag
        if purpose != "training":
            video.keep_to_scored_episodes(env, num_envs, args.eval_episodes)
        return checked

    def vectorize(
        self, build: Callable, factories: list[Any], args: AnyArgs, purpose: Purpose, **ale_options: int
    ) -> GuardedVector:
        if purpose != "training":  # on any back end, each evaluation episode has an env and a seed of its own
            return guard(build, factories, args, purpose)
        findings = rehearse_evaluation_env(factories[0].func, args, resizes_frames=bool(self.script.stack_frames))
        if args.vector_env == "ale":
            vector: GuardedVector = ale.guard_games(args, ale_options)
        elif args.vector_env in BATCHED:
            vector = guard_batch(factories[0].func, args, ale_options)
        else:
            vector = guard(build, factories, args, purpose)
        vector.evaluation_findings = findings or vector.findings
        return vector

    def supervise(self, run: Run) -> Supervisor:
        return Supervisor(getattr(run, "script", self.script), run)  # a recipe may have its own agent or evaluation
