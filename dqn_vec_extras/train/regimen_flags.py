"""The flags of the parts that change how the network is trained over a run, and the checks that span several."""

from dataclasses import dataclass
from typing import Any, ClassVar

from dqn_vec_runtime import Idle, Range, Rule, UserError, needs


def for_training(low: float, high: float = float("inf"), excludes_low: bool = False) -> Rule:
    return Rule(Range(low, high, excludes_low), only_trains=True)


def has_schedules(args: Any) -> bool:
    return args.final_n_step is not None or args.final_gamma is not None


@dataclass
class RegimenFlags:
    FIXED: ClassVar[tuple[str, ...]] = ("average_target", "weight_decay", "adam_epsilon")
    RULES: ClassVar[dict[str, Rule]] = {
        "final_n_step": for_training(1),
        "final_gamma": for_training(0, 1),
        "schedule_steps": for_training(1),
        "reset_at": for_training(1),
        "reset_keep": for_training(0, 1),
        "average_rate": for_training(0, 1, excludes_low=True),
        "weight_decay": for_training(0),
        "adam_epsilon": for_training(0, excludes_low=True),
        "hold_share": for_training(0, 1),
    }
    IDLE: ClassVar[tuple[Idle, ...]] = (
        Idle(("schedule_steps",), "final_n_step", "without --final-n-step or --final-gamma",
             lambda args: not has_schedules(args)),
        needs("reset_at", "reset_keep"),
        needs("average_target", "average_rate"),
        Idle(("tau", "target_network_frequency"), "average_target", "with --average-target; use --average-rate",
             lambda args: args.average_target),
        Idle(("hold_share",), "exploration_hold", "without --exploration-hold",
             lambda args: args.exploration_hold == 1),
    )  # fmt: skip

    final_n_step: int | None = None
    """shorten the n-step returns from --n-step to this"""
    final_gamma: float | None = None
    """move the discount from --gamma to this"""
    schedule_steps: int = 10_000
    """transitions that those two take, from the start of learning and again from each reset"""
    reset_at: tuple[int, ...] = ()
    """the steps at which the dense layers start anew, and the convolutions in part"""
    reset_keep: float = 0.5
    """the share of their weights that the convolutions, or an --encoder, keep in a reset"""
    average_target: bool = False
    """the target network is a moving average of the trained one, and it is what acts and is saved"""
    average_rate: float = 0.01
    """how far that average moves after each update"""
    weight_decay: float = 0.0
    """AdamW's decay of the weights, but not of the biases"""
    adam_epsilon: float = 1e-8
    """added to the denominator of Adam's steps; a larger one shortens the steps of small gradients"""
    hold_share: float = 1.0
    """the share of the envs that hold their random actions; they take turns"""


def check_regimen(args: Any) -> None:
    if args.final_n_step is not None and args.final_n_step > args.n_step:
        raise UserError(f"--final-n-step {args.final_n_step} is more than --n-step {args.n_step}, where it starts")
    if args.final_gamma is not None and 1 in (args.gamma, args.final_gamma):
        raise UserError("--final-gamma changes the horizon by a constant factor, so neither it nor --gamma can be 1")
    if early := [step for step in args.reset_at if step <= args.learning_starts]:
        raise UserError(f"--reset-at {early[0]} is not after --learning-starts {args.learning_starts}; raise it")
