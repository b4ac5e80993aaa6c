"""Choosing the script to build on, and running its loop on the agent and the replay."""

import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras._agent.combinations import check_parts
from dqn_vec_extras._agent.flags import fixed_on_resume
from dqn_vec_extras._common.named_code import build_named
from dqn_vec_extras.train import callbacks as calling
from dqn_vec_extras.train.building import build, make_player
from dqn_vec_extras.train.evaluation import evaluate
from dqn_vec_extras.train.regimen_flags import check_regimen
from dqn_vec_extras.train.settings import Args, AtariArgs, script_of
from dqn_vec_runtime import Json, OnEvaluation, Policy, Support, UserError, plain_errors
from dqn_vec_runtime.public.envs import ale_settings
from dqn_vec_runtime.public.runs import settings_near
from dqn_vec_runtime.public.settings import find_config, parse_flags, read_settings, typed_names

ONLY_ATARI = vars(AtariArgs()).keys() - vars(Args()).keys()


@dataclass
class Clues:
    """The flags whose values tell which script is meant, and so which flags and defaults the rest of a line has."""

    atari: bool = False
    env_id: str = ""
    vector_env: str = ""
    config: str | None = None
    init_from: str | None = None
    evaluate: str | None = None
    run_dir: str | None = None
    resume: str | None = None


def is_for_atari(typed: Json, goes_by_env: bool) -> bool:
    """--atari or --no-atari decides; else a setting that only one script has; else the env."""
    given: Json = {}
    for name in ("init_from", "evaluate", "run_dir", "resume"):
        if typed.get(name):
            given |= settings_near(typed[name])
    if typed.get("config"):
        given |= read_settings(find_config(str(typed["config"]), Path(dqn_vec.__file__).parent))
    given |= typed
    if "atari" in given:
        return bool(given["atari"])
    if given.keys() & ONLY_ATARI or given.get("vector_env") == "ale":
        return True
    return goes_by_env and "conv_channels" not in given and bool(ale_settings(str(given.get("env_id"))))


def finish_settings(args: Any) -> Any:
    if args.atari and not isinstance(args, AtariArgs):
        raise UserError("these settings are for Atari; use AtariArgs in place of Args")
    args = replace(args, atari=isinstance(args, AtariArgs))
    check_parts(args)
    check_regimen(args)
    return args


def declare(script: Any, args_class: type) -> Support:
    fixed = (*script.fixed_on_resume, *fixed_on_resume(args_class))
    own = {"make_agent": make_player, "evaluate": evaluate, "finish_settings": finish_settings}
    return Support(script.for_recipe(args_class, fixed_on_resume=fixed, **own))


def make_run(args: Any, on_evaluation: OnEvaluation | None, callbacks: Sequence[Any]) -> Any:
    callbacks = [*(build_named("--callbacks", text) for text in args.callbacks), *callbacks]
    if not callbacks:
        return script_of(args).Run(args, on_evaluation)
    return (calling.AtariRun if args.atari else calling.Run)(args, on_evaluation, callbacks)


class Program:
    """`dqn-vec train`, or a recipe that is the same program with other defaults."""

    def __init__(self, vector_class: type[Args], atari_class: type[AtariArgs], goes_by_env: bool = True) -> None:
        self.vector_class = vector_class
        self.atari_class = atari_class
        self.goes_by_env = goes_by_env
        self.vector_support = declare(dqn_vec.script, vector_class)
        self.atari_support = declare(dqn_vec_atari.script, atari_class)

    def class_for(self, typed: Json) -> type:
        return self.atari_class if is_for_atari(typed, self.goes_by_env) else self.vector_class

    def support_for(self, args_class: type) -> Support:
        return self.atari_support if issubclass(args_class, AtariArgs) else self.vector_support

    def parse_args(self, argv: list[str] | None = None, args_class: type | None = None) -> Any:
        """An `Args` or an `AtariArgs`, whichever the command line is meant for."""
        words = sys.argv[1:] if argv is None else argv
        if args_class is None or args_class is self.vector_class:
            parsed: Any = parse_flags(Clues, words, return_unknown_args=True, add_help=False)
            clues = asdict(parsed[0])
            args_class = self.class_for({name: clues.get(name) for name in typed_names(words)})
        return self.support_for(args_class).parse_args(words, args_class)

    def checked(self, args: Any) -> Any:
        return self.support_for(type(args)).checked(args)

    def train(self, args: Any, on_evaluation: OnEvaluation | None = None, callbacks: Sequence[Any] = ()) -> Json:
        """Run the agent and return the summary. `callbacks` come after those that --callbacks names."""
        if not isinstance(callbacks, list | tuple):
            raise UserError("callbacks takes a list, as in train(args, callbacks=[MyCallback()])")
        args = self.checked(args)
        if callbacks and not isinstance(args, self.vector_class | self.atari_class):
            raise UserError("that run is another program's, so these callbacks would not be called; use its own train")
        if summary := self.support_for(type(args)).without_training(args, on_evaluation=on_evaluation):
            return summary
        script = script_of(args)
        with make_run(args, on_evaluation, callbacks) as run, closing(script.Envs(args, run.video_dir)) as envs:
            agent, replay = build(args, envs, run)
            run.start(envs, agent, replay)
            script.learn(args, run, envs, agent, replay)
            return run.finish()

    def load_policy(self, path: str | Path, **settings: Any) -> Policy:
        """As the scripts' `load_policy`. With --recurrent, call the policy's `reset()` before each episode."""
        return self.support_for(self.class_for(settings | {"evaluate": str(path)})).load_policy(path, **settings)

    def main(self, argv: list[str] | None = None) -> None:
        with plain_errors():
            self.train(self.parse_args(argv))
