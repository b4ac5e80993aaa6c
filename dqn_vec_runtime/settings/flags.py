"""The flags that the runtime adds to a script's `Args`, and how an `Args` knows which of its settings were chosen."""

import itertools
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import tyro

from dqn_vec_runtime.base.interface import AnyScript, Caller, Reading
from dqn_vec_runtime.settings.rules import IDLE, RULES, Idle, Rule


def not_a_flag(default: Any) -> Any:
    return field(default=default, compare=False, repr=False)


@dataclass(kw_only=True)
class Flags:
    declared: ClassVar[AnyScript]  # the program that these settings belong to
    RULES: ClassVar[dict[str, Rule]] = RULES  # a subclass gives only those of its own flags
    IDLE: ClassVar[tuple[Idle, ...]] = IDLE  # likewise
    EXAMPLES: ClassVar[tuple[str, ...]] = (  # for --help
        "--num-envs 8",
        "--config general --env-id my_env.py:MyEnv --total-timesteps 1e5 --run-dir runs/mine",
        "--resume runs/mine",
    )

    # The settings that someone gave, assigned or typed. They override a file's even if they equal the default.
    chosen: tyro.conf.Suppress[frozenset[str]] = not_a_flag(frozenset())
    configured: tyro.conf.Suppress[frozenset[str]] = not_a_flag(frozenset())  # by a --config that the user wrote
    caller: tyro.conf.Suppress[Caller] = not_a_flag(Caller.PYTHON)

    compile: bool = False
    """compile acting and the whole update, as CUDA graphs on a GPU"""
    fast_path: bool = True
    """let unedited code call its kernels directly, on CUDA as a graph; the weights are the same"""
    portable: bool = False
    """arithmetic that gives the same weights on every x86 CPU with AVX2, and takes longer"""
    wrappers: tuple[str, ...] = ()
    """wrap each env, in order: 'DiscretizeAction(bins=5)', module:Name or file.py:Name"""
    eval_env_kwargs: dict[str, Any] = field(default_factory=dict)
    """override --env-kwargs in every evaluation, such as for held-out data"""
    eval_wrappers: tyro.conf.DisallowNone[tuple[str, ...] | None] = None
    """in place of --wrappers in every evaluation"""
    eval_whole_batch: bool = True
    """score a batched env of yours on all its rows; off, on batches of one"""
    log_info: tuple[str, ...] = ()
    """keys of the env's info whose last value in each episode is logged"""
    eval_frequency: int = 0
    """transitions between evaluations; 0 evaluates only at the end, unless --save-best or --stop-return is on"""
    stop_return: float | None = None
    """end the run at the first evaluation that reaches this return"""
    save_best: bool = False
    """keep the network of the best evaluation as best.cleanrl_model"""
    checkpoint_frequency: int = 50_000
    """transitions between checkpoints; 0 saves only when the run ends or stops"""
    keep_checkpoints: int = 3
    """how many of the newest checkpoints to keep"""
    resume: str | None = None
    """continue the run in this folder, with its settings"""
    auto_resume: bool = False
    """start the run in --run-dir, continue it, or say that it is finished"""
    inexact_resume: bool = False
    """resume even though some state could not be saved, or the run's data has changed"""
    init_from: str | None = None
    """start from the weights of a run folder, a checkpoint or a .cleanrl_model"""
    upload_model: bool = False
    """save the model and upload it to the Hugging Face Hub"""
    hf_entity: str = ""
    """Hub user or organisation"""

    @property
    def reading(self) -> Reading:
        return Reading()

    def __new__(cls, *_: Any, **given: Any) -> Self:
        args = super().__new__(cls)
        # `dataclasses.replace` passes its changes, and then the other fields, of which `chosen` is the first.
        # There is no other way to tell `replace(args, n_step=1)` from a copy of the default 1.
        vars(args)["chosen"] = frozenset(itertools.takewhile(lambda name: name != "chosen", given))
        return args

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "chosen":
            value = self.chosen.union(value)
        elif name in vars(self):  # so this is not `__init__`
            self.chosen |= {name}
        super().__setattr__(name, value)


@dataclass(kw_only=True)
class AtariFlags(Flags):
    """A replay of frames is large, so it is saved less often."""

    EXAMPLES: ClassVar[tuple[str, ...]] = (
        "--config pong --run-dir runs/pong",
        "--config atari-100k --env-id BoxingNoFrameskip-v4",
        "--resume runs/pong",
    )

    checkpoint_frequency: int = 100_000
    keep_checkpoints: int = 2
