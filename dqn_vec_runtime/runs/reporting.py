"""What a run prints about itself."""

from collections.abc import Iterable

from tqdm import tqdm

from dqn_vec_runtime.agents.scoring import describe_evaluation
from dqn_vec_runtime.errors import say
from dqn_vec_runtime.interface import Json


def say_progress(done: int, total: int, seconds: float, earnings: str) -> None:
    """A plain line, where there is no screen for a bar."""
    say(tqdm.format_meter(done, total, seconds, ncols=0, unit=" steps", postfix=earnings))


def say_outcome(summary: Json, keys: Iterable[str]) -> None:
    if "stopped_step" in summary:
        when = f"at step {summary['stopped_step']}, after {summary['stopped_seconds']:.1f} s of training"
        say(f"stopped {when}, on a return of {summary['stopped_return']:.2f}")
    if "best_step" in summary:
        say(f"best.cleanrl_model, from step {summary['best_step']}: eval_return={summary['best_eval_return']:.2f}")
    if summary["random_return"] is not None:
        say(f"a random player gets {summary['random_return']:.2f}")
    say(describe_evaluation(summary, keys))
    say(" ".join(f"{key}={summary[key]:.0f}" for key in ("global_step", "updates", "target_syncs", "episodes", "sps")))
    say(f"run folder: {summary['run_dir']}")
