"""What a run prints about itself."""

from collections.abc import Iterable

from tqdm import tqdm

from dqn_vec_runtime.agents.scoring import describe_evaluation
from dqn_vec_runtime.base.errors import say, tell
from dqn_vec_runtime.base.interface import Json, Settings
from dqn_vec_runtime.base.schedule import crossed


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


def explain_schedule(args: Settings, time_limit: int | None) -> None:
    """`time_limit` is the most steps that an episode may have, if that is known."""
    n, total = args.num_envs, args.total_timesteps
    notes = []
    if total % n:
        notes.append(f"--total-timesteps {total} ends at step {total + -total % n}, with no extra updates")
    if args.buffer_size % n:
        notes.append(f"--buffer-size {args.buffer_size} holds {args.buffer_size // n * n}")
    if n > 1 and n >= args.target_network_frequency:
        notes.append(f"one vector step spans a whole --target-network-frequency {args.target_network_frequency}")
    if notes:
        tell(f"note: with --num-envs {n}, " + "; ".join(notes))
    if time_limit and total // n < time_limit and args.declared.steps_envs:
        cause = f"each env makes only {total // n:,} steps, and an episode may last {time_limit:,}"
        way = "lower --num-envs or raise --total-timesteps" if n > 1 else "raise --total-timesteps"
        tell(f"note: {cause}, so the agent may never see how long ones end; {way}")
    if not crossed(args.learning_starts, total, args.train_frequency):
        span = f"--learning-starts {args.learning_starts} and --total-timesteps {total}"
        tell(f"warning: this run never learns: no update falls between {span}")
    elif args.learning_rate == 0:
        tell("warning: this run never learns: --learning-rate is 0")
    elif not crossed(args.learning_starts, total, args.target_network_frequency):
        tell(f"warning: with --target-network-frequency {args.target_network_frequency} the target never syncs")
