"""What a run prints about itself."""

import math
import shlex

import numpy as np
from tqdm import tqdm

from dqn_vec_runtime.agents.scoring import describe_evaluation, readable
from dqn_vec_runtime.base.errors import say, tell
from dqn_vec_runtime.base.interface import Json, Run, Settings
from dqn_vec_runtime.base.schedule import crossed
from dqn_vec_runtime.settings.idle import is_idle


def say_progress(run: Run, earnings: str) -> None:
    """A plain line, where there is no screen for a bar."""
    args = run.args
    figures = [earnings] if earnings else []
    if args.declared.steps_envs:
        figures.append(f"epsilon {run.epsilon:.3g}")
    if (loss := run.agent.metrics.get("losses/td_loss")) is not None:
        figures.append(f"loss {float(loss.mean()):.3g}")
    postfix = ", ".join(figures)
    say(tqdm.format_meter(run.learned_until, args.total_timesteps, run.seconds, 0, unit=" steps", postfix=postfix))


def doubt_about(summary: Json, args: Settings) -> str | None:
    """What is wrong with the final score, if anything plainly is."""
    score = summary["eval_return"]
    random = summary["random_return"]
    if random is None or not summary["updates"]:
        return None
    error = float(np.std(summary["eval_returns"])) / math.sqrt(len(summary["eval_returns"]))
    if score <= random + error:
        return "the agent ends no better than a random player"
    trained = summary["train_return"]
    has_other_episodes = args.eval_env_kwargs or args.eval_wrappers is not None or summary["eval_capped"]
    if trained is not None and not has_other_episodes and trained - score > max(2 * error, (trained - random) / 2):
        return f"the agent ends far below its training returns of {readable(trained)}"
    return None


def say_outcome(summary: Json, args: Settings) -> None:
    if "stopped_step" in summary:
        when = f"at step {summary['stopped_step']}, after {summary['stopped_seconds']:.1f} s of training"
        cause = (
            f"on a return of {readable(summary['stopped_return'])}" if "stopped_return" in summary else "by a callback"
        )
        say(f"stopped {when}, {cause}")
    if "best_step" in summary:
        say(
            f"best.cleanrl_model, from step {summary['best_step']}: eval_return={readable(summary['best_eval_return'])}"
        )
    if summary["random_return"] is not None:
        say(f"a random player gets {readable(summary['random_return'])}")
    say(describe_evaluation(summary, args.log_info))
    if doubt := doubt_about(summary, args):
        say(f"{doubt}; to see why, run: dqn-vec diagnose {shlex.quote(summary['run_dir'])}")
    say(" ".join(f"{key}={summary[key]:.0f}" for key in ("global_step", "updates", "target_syncs", "episodes", "sps")))
    say(f"run folder: {summary['run_dir']}")


def explain_schedule(args: Settings, time_limit: int | None) -> None:
    """`time_limit` is the most steps that an episode may have, if that is known."""
    n, total = args.num_envs, args.total_timesteps
    has_syncs = not is_idle(args, "target_network_frequency")
    notes = []
    if total % n:
        notes.append(f"--total-timesteps {total} ends at step {total + -total % n}, with no extra updates")
    if args.buffer_size % n:
        notes.append(f"--buffer-size {args.buffer_size} holds {args.buffer_size // n * n}")
    if has_syncs and n > 1 and n >= args.target_network_frequency:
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
    elif has_syncs and not crossed(args.learning_starts, total, args.target_network_frequency):
        tell(f"warning: with --target-network-frequency {args.target_network_frequency} the target never syncs")
