"""The runtime as a script sees it. Each call only passes the settings that matter on to the module that does it."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic

import gymnasium as gym

from dqn_vec_runtime import portable
from dqn_vec_runtime.agents.loading import load_agent
from dqn_vec_runtime.agents.policy import Policy
from dqn_vec_runtime.agents.scoring import score_saved_agent
from dqn_vec_runtime.base.devices import check_device, in_float32
from dqn_vec_runtime.base.errors import UserError, explained_system_errors, tell
from dqn_vec_runtime.base.interface import BATCHED, AnyArgs, AnyScript, Json, Make, Purpose, Run, Script, Settings
from dqn_vec_runtime.base.seeds import seeded_globals
from dqn_vec_runtime.base.stale_code import refuse_stale
from dqn_vec_runtime.base.user_code import with_local_imports
from dqn_vec_runtime.envs.batched.scoring import guard_scored_batch, plays_whole_batch
from dqn_vec_runtime.envs.batched.single import load_one
from dqn_vec_runtime.envs.batched.vector import guard_batch
from dqn_vec_runtime.envs.checking import fit
from dqn_vec_runtime.envs.checking.boundary import CheckedEnv
from dqn_vec_runtime.envs.checking.evaluation_env import rehearse_evaluation_env
from dqn_vec_runtime.envs.loading import building, no_env, video
from dqn_vec_runtime.envs.stepping import ale
from dqn_vec_runtime.envs.stepping.vector import GuardedVector, guard
from dqn_vec_runtime.folder.makers import MODULES, Maker, maker_for
from dqn_vec_runtime.runs.claiming import finished_summary
from dqn_vec_runtime.runs.supervisor import Supervisor
from dqn_vec_runtime.settings import checks, handover, merging, parsing
from dqn_vec_runtime.settings.flags import Flags
from dqn_vec_runtime.settings.values import for_evaluation

UPGRADE = 'see "Upgrading an edited copy" in CHANGELOG.md'


class Support(Generic[AnyArgs]):
    def __init__(self, script: Script[AnyArgs, Any, Any, Any]) -> None:
        args_class: Any = script.args_class
        if not issubclass(args_class, Flags):  # an exception would have a traceback, since the script is still loading
            tell(f"error: {script.path.name} is a copy of an earlier release's script, and needs an upgrade; {UPGRADE}")
            sys.exit(2)
        self.script = script
        if "declared" not in vars(args_class):
            args_class.declared = script

    def script_for(self, args: Settings) -> AnyScript:
        """A recipe's envs and its `Run` call the script's support, with settings that know their own program."""
        return self.script if args.declared.args_class is self.script.args_class else args.declared

    def maker(self, args_class: type[Settings]) -> Maker:
        """The program that calls with such settings: this one, or a recipe that builds on it."""
        if args_class is self.script.args_class or not issubclass(args_class, self.script.args_class):
            return maker_for(self.script, self.script.args_class)
        return maker_for(args_class.declared, args_class)

    def parse_args(self, argv: list[str] | None = None, args_class: type[AnyArgs] | None = None) -> Any:
        """The command line's settings. With `checked`, they then override those of the files that they name."""
        words = sys.argv[1:] if argv is None else argv
        own_class = args_class or self.script.args_class
        resume, evaluate = (parsing.value_of(name, words) for name in ("resume", "evaluate"))
        with explained_system_errors():
            return parsing.parse_args(handover.class_for_run(self.maker(own_class), own_class, resume, evaluate), words)

    def in_right_class(self, args: Settings) -> Any:
        """That of the program which made the run that they name, or else this program's."""
        own = self.maker(type(args))
        own_class = type(args) if isinstance(args, self.script.args_class) else self.script.args_class
        with explained_system_errors():
            if args.auto_resume and args.run_dir:
                handover.check_same_program(own, args.run_dir)
            return handover.converted(args, handover.class_for_run(own, own_class, args.resume, args.evaluate))

    def other_program(self, args: Settings) -> Any:
        """The module of another of our programs, if these are its settings for one of its runs."""
        if type(args) is self.script.args_class or not (args.resume or args.evaluate):
            return None
        theirs = maker_for(args.declared, type(args))
        is_another = theirs.is_ours and theirs.name != self.maker(self.script.args_class).name
        return importlib.import_module(MODULES[str(theirs.name)]) if is_another else None

    def checked(self, args: AnyArgs) -> Any:
        """Complete settings that can work, or a UserError before anything has started.

        Those for a run of another program are left for that to complete, when `without_training` hands them over.
        """
        args = self.in_right_class(args)
        return args if self.other_program(args) else self.completed(args)

    def completed(self, args: AnyArgs) -> Any:
        script = self.script_for(args)
        maker = maker_for(script, type(args))
        if maker.file and Path(maker.file).is_file():
            refuse_stale(with_local_imports(Path(maker.file)), script.make_envs)
        with explained_system_errors():
            args = merging.with_stored_settings(args, script.fixed_on_resume, script.path.parent)
        checks.check_settings(args)
        check_device(args.device, args.cuda)
        if script.finish_settings:
            args = script.finish_settings(args)
        return portable.settled(args)

    def without_training(self, args: AnyArgs, make: Make | None = None, on_evaluation: Any = None) -> Json | None:
        """The result, where this program has nothing to train: with --evaluate, for --auto-resume of a finished run,
        and for a run that another program has to continue."""
        if program := self.other_program(args):
            return program.train(args, on_evaluation) if on_evaluation else program.train(args)
        if args.evaluate:
            script = self.script_for(args)
            with portable.pinned_for_scoring(args) as args:
                return score_saved_agent(script, args, make or script.make_env)
        if args.auto_resume and args.resume:
            return finished_summary(args)
        return None

    def load_policy(self, path: str | Path, **settings: Any) -> Policy:
        """The agent in a run folder, a checkpoint or a .cleanrl_model. `settings` are fields of `Args` that override
        the run's own, such as the `env_id` of a model that has no config.json beside it."""
        if settings.get("portable"):
            raise UserError("a policy computes as its caller's process does, so it cannot be portable; use --evaluate")
        own_class = self.script.args_class
        args_class = handover.class_for_run(self.maker(own_class), own_class, None, path)
        return self.policy_of(self.completed(args_class(evaluate=str(path), **settings)))

    def policy_of(self, args: AnyArgs, make: Make | None = None) -> Policy:
        """The agent that `args.evaluate` names, for settings that are complete."""
        script = self.script_for(args)
        make = make or script.make_env
        with seeded_globals(args.seed), in_float32():
            agent = load_agent(script, for_evaluation(args), make)
            return Policy(agent, make, script.stack_frames)

    def load_env(self, args: AnyArgs, video_dir: Path | None, **kwargs: Any) -> gym.Env:
        portable.pin_worker(args)
        if args.env_id == no_env.NO_ENV:
            return no_env.stand_in_for(args.evaluate)
        filmed = {"render_mode": "rgb_array"} if video_dir else {}
        if args.vector_env in BATCHED:
            env = load_one(args, **filmed)
        else:
            env = building.load_env(args.env_id, kwargs | args.env_kwargs | filmed, args.wrappers)
        return video.record(env, args.env_id, video_dir) if video_dir else env

    def check_env(self, env: gym.Env, args: AnyArgs, index: int, num_envs: int, purpose: Purpose) -> gym.Env:
        checked = CheckedEnv(env, args.env_id, index, args.action_masks, args.log_info, args.reading)
        checked.tell_place(args.seed, num_envs, purpose)
        fit.check_observations(checked, args, self.script_for(args))
        if purpose != "training":
            video.keep_to_scored_episodes(env, num_envs, args.eval_episodes)
        return checked

    def vectorize(self, build: Callable, factories: list[Any], args: AnyArgs, purpose: Purpose) -> GuardedVector:
        script = self.script_for(args)
        make = factories[0].func
        if purpose != "training":
            if plays_whole_batch(args) and len(factories) == args.num_envs:
                return guard_scored_batch(make, args, purpose, script)
            return guard(build, factories, args, purpose)  # each episode has an env and a seed of its own
        findings = rehearse_evaluation_env(make, args, resizes_frames=script.frames is not None)
        if args.vector_env == "ale" and script.frames:
            vector: GuardedVector = ale.guard_games(args, script.frames)
        elif args.vector_env in BATCHED:
            vector = guard_batch(make, args, script)
        else:
            vector = guard(build, factories, args, purpose)
        vector.evaluation_findings = findings or vector.findings
        return vector

    def supervise(self, run: Run) -> Supervisor:
        return Supervisor(self.script_for(run.args), run)
