"""What can be wrong with a run. Each rule gives a finding with the settings to try, or nothing."""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from dqn_vec_extras.diagnose.delays import way_to_reward
from dqn_vec_extras.diagnose.evidence import (
    EVALUATIONS,
    LENGTHS,
    LOSS,
    RETURNS,
    REWARD_PER_STEP,
    VALUES,
    Evidence,
    Logs,
    is_clearly_above,
)
from dqn_vec_runtime.public.envs import is_image, parts_of
from dqn_vec_runtime.public.runs import crossed

SMALL_RETURN, LARGE_RETURN = 0.05, 3_000  # discounted, in the units that are learned
SMALL_RANGE, LARGE_INPUT, ROUNDING = 0.005, 100, 1e-7
TOO_HIGH = 5  # times the largest return that the rewards allow
TOO_FAR = 3  # horizons, after which a reward keeps 5% of its weight
NEARLY_THERE, NEARLY_ALWAYS = 0.8, 0.99
USUAL_RATE, HIGH_RATE, LITTLE_EXPLORATION = 2.5e-4, 0.01, 0.1
LONG_HOLD = 40  # enough for one push up MountainCar's hill
GAMMAS = (0.99, 0.995, 0.998, 0.999)


class Finding(NamedTuple):
    title: str
    reason: str
    changes: dict[str, Any]  # to the run's settings
    shorthand: str = ""  # for all of them


def more_exploration(args: Any) -> dict[str, Any]:
    """If it had little."""
    falling = min(args.exploration_fraction, 1)
    mean_epsilon = args.end_e + max(0, args.start_e - args.end_e) * falling / 2
    if mean_epsilon >= LITTLE_EXPLORATION or getattr(args, "noisy", False):
        return {}
    return {"start_e": 1.0, "end_e": max(args.end_e, 0.05), "exploration_fraction": 0.5}


def lower_rate(args: Any) -> dict[str, Any]:
    """If it is high."""
    return {"learning_rate": 0.001} if args.learning_rate >= HIGH_RATE else {}


# ---- Nothing to learn from


def no_updates(evidence: Logs) -> Finding | None:
    args, title = evidence.args, "No updates were made"
    if args.learning_rate == 0:
        return Finding(title, "--learning-rate is 0, so the weights never moved.", {"learning_rate": USUAL_RATE})
    was_due = LOSS in evidence.scalars or crossed(args.learning_starts, evidence.step, args.train_frequency)
    if evidence.subject.summary.get("updates", was_due):
        return None
    total = args.total_timesteps
    first = (args.learning_starts // args.train_frequency + 1) * args.train_frequency
    if first <= total:
        way = "Let it go on, or resume it" if not evidence.subject.summary else "It was ended by an evaluation"
        return Finding(title, f"The first is due at step {first:,}, and the run is at {evidence.step:,}. {way}.", {})
    changes = {"learning_starts": min(args.learning_starts, total // 10)}
    if args.train_frequency > total // 10:
        changes["train_frequency"] = 10
    return Finding(title, f"The first is due at step {first:,}, and the run ends at {total:,}.", changes)


def no_syncs(evidence: Evidence) -> Finding | None:
    args = evidence.args
    if crossed(args.learning_starts, args.total_timesteps, args.target_network_frequency):
        return None
    reason = "The run ends before the first sync is due, so no reward is passed back further than one target reaches."
    span = args.total_timesteps - args.learning_starts
    frequency = max(1, min(span // 10, 50 * args.train_frequency))
    return Finding("The target network is never synced", reason, {"target_network_frequency": frequency})


def no_reward(evidence: Evidence) -> Finding | None:
    """Also where every step costs the same, and only the time limit ever ends an episode."""
    returns, lengths = evidence.curve(RETURNS).values, evidence.curve(LENGTHS).values
    per_step = evidence.curve(REWARD_PER_STEP).values
    if not (len(returns) or len(per_step)) or len(set(returns)) > 1 or len(set(per_step)) > 1:
        return None
    if returns.any() and len(set(lengths)) > 1:
        return None
    for played in evidence.plays:
        # Rewards that cancel out, or that a wrapper adds, do not show in the logged returns.
        is_like_training = len(returns) and np.allclose(played.scores, returns[0])
        if np.ptp(played.rewards) and (is_like_training or not len(returns)):
            return None
    seen = f"All {len(returns):,} logged training episodes returned {returns[0]:g}" if len(returns) else ""
    seen = seen or f"Every step paid {per_step[0]:g}"
    reason = f"{seen}, so no action looks better than another."
    args = evidence.args
    changes = more_exploration(args)
    if getattr(args, "exploration_hold", None) == 1:
        changes["exploration_hold"] = LONG_HOLD
    if not changes:
        reason += " Check the env's reward, or add one for getting nearer to the goal with --wrappers."
        changes = {"total_timesteps": 4 * args.total_timesteps}
    return Finding("No reward was ever seen", reason, changes)


# ---- Scales


def rewards_out_of_scale(evidence: Evidence) -> Finding | None:
    if evidence.args.normalize_rewards:
        return None
    scale = evidence.args.reward_scale
    size = evidence.largest_earned
    if size < SMALL_RETURN:  # training may have met a reward that these few episodes did not
        size = max(size, scale * np.abs(evidence.curve(RETURNS).values).max(initial=0))
    if size == 0 or SMALL_RETURN <= size <= LARGE_RETURN:
        return None
    kind = "large" if size > LARGE_RETURN else "small"
    reason = f"Returns reach {size:.2g}, and a network learns values of about 1 to 100 best."
    factor = 10.0 ** (1 - math.ceil(math.log10(size)))
    return Finding(f"The rewards are far too {kind}", reason, {"reward_scale": float(f"{scale * factor:.2g}")})


def outside_pixels(space: gym.Space) -> np.ndarray:
    """Which inputs are no part of an image of bytes, which the multi-input network scales by itself."""
    parts = [part for _, part in parts_of(space)]
    is_pixels = np.array([is_image(part) and part.dtype == np.uint8 for part in parts])
    return np.repeat(~is_pixels, list(map(gym.spaces.flatdim, parts)))


def observations_out_of_scale(evidence: Evidence) -> Finding | None:
    if evidence.args.normalize_obs or evidence.subject.script.frames:
        return None
    lowest, highest = evidence.input_bounds()
    is_raw = outside_pixels(evidence.random.space) if evidence.args.reading.has_encoders else True
    sizes = np.maximum(-lowest, highest) * is_raw
    ranges = (highest - lowest) * is_raw
    if sizes.max() > LARGE_INPUT:
        index = sizes.argmax()
        reason = f"Input {index} reaches {sizes[index]:.3g}, and a network learns from inputs of about 1 best."
        return Finding("The observations are far too large", reason, {"normalize_obs": True})
    faint = np.flatnonzero((ranges > ROUNDING) & (ranges < SMALL_RANGE))
    # An agent that does well has no need of a faint input, if it has others.
    if len(faint) and (ranges.max() < SMALL_RANGE or not evidence.beats_random):
        reason = f"Input {faint[0]} varies by only {ranges[faint[0]]:.2g}, which a network hardly notices."
        return Finding("The observations are far too small", reason, {"normalize_obs": True})
    return None


# ---- Values


def largest_possible_value(evidence: Evidence) -> float:
    """Going by the rewards and returns that were seen. It is at least 1, as a new network's values may be."""
    returns = np.abs(evidence.curve(RETURNS).values) * evidence.args.reward_scale
    per_step = returns / evidence.curve(LENGTHS).values
    largest_reward = per_step.max(initial=np.abs(evidence.rewards).max())
    in_training = min(returns.max(initial=0), largest_reward * evidence.horizon)
    return max(1 / evidence.subject.reward_factor, evidence.largest_earned, in_training)


def steadier_values(args: Any) -> dict[str, Any]:
    changes = {"double_dqn": True, "layer_norm": True} | lower_rate(args)
    if args.gamma > GAMMAS[-1]:
        changes["gamma"] = GAMMAS[0]
    if args.target_network_frequency < 10 * args.train_frequency and args.tau > 0.1:
        changes["target_network_frequency"] = 50 * args.train_frequency
    if hasattr(args, "cql_weight"):
        changes["cql_weight"] = max(1.0, 4 * args.cql_weight)
    if all(getattr(args, name) == value for name, value in changes.items()):
        changes = {"learning_rate": args.learning_rate / 4, "max_grad_norm": args.max_grad_norm or 10.0}
    return changes


def diverged(logs: Logs, reason: str) -> Finding:
    return Finding("The values diverge", reason, steadier_values(logs.args))


def values_not_finite(logs: Logs) -> Finding | None:
    for tag in (VALUES, LOSS):
        steps, values = logs.curve(tag)
        if not np.isfinite(values[-1:]).all():
            return diverged(logs, f"By step {steps[-1]:,.0f}, {tag} is no longer a finite number.")
    return None


def values_past_the_log(logs: Logs) -> Finding | None:
    """With no env, only the log's mean return says what is possible. Returns may cancel in it, so the bar is high."""
    values, mean_return = logs.curve(VALUES).values, logs.subject.summary.get("log_return")
    if not (logs.subject.learns_from_rewards and len(values)) or mean_return is None:
        return None
    if abs(values[-1]) <= TOO_HIGH**2 * max(1 / logs.subject.reward_factor, abs(mean_return) * logs.args.reward_scale):
        return None
    return diverged(logs, f"Their mean is {values[-1]:.3g}, where the log's episodes return {mean_return:.3g}.")


def values_too_large(evidence: Evidence) -> Finding | None:
    possible = largest_possible_value(evidence)
    sizes: list[float] = []
    if evidence.step != evidence.subject.network_step():  # the logs go further than the saved network
        # Their mean is over the replay's actions, whose values --action-gap pushes down on purpose.
        sizes += [abs(value) * (1 - evidence.args.action_gap) for value in evidence.curve(VALUES).values[-1:]]
    if evidence.agent:
        sizes.append(np.abs(evidence.agent.predicted).mean())
    if all(size <= TOO_HIGH * possible for size in sizes):
        return None
    reason = f"Their size is {np.max(sizes):.3g}, where the rewards that were seen allow about {possible:.3g}."
    return diverged(evidence, reason)


def short_horizon(evidence: Evidence) -> Finding | None:
    way = way_to_reward(evidence)
    if evidence.progress >= NEARLY_THERE or way is None or way <= TOO_FAR * evidence.horizon:
        return None
    gamma = evidence.args.gamma
    reason = (
        f"--gamma {gamma:g} looks about {evidence.horizon:.3g} steps ahead. The reward that matters comes after "
        f"{way:.0f} or more, and by then counts for {gamma**way:.1g} of itself."
    )
    enough = next((longer for longer in GAMMAS if way * (1 - longer) <= 1), GAMMAS[-1])
    if enough <= gamma:
        return Finding("The horizon is too short", f"{reason} Add rewards on the way, with --wrappers.", {})
    return Finding("The horizon is too short", reason, {"gamma": enough})


# ---- Behaviour


def has_lost_half(peak: float, last: float, random: float, error: float) -> bool:
    """Of its lead over a random player. The peak is the luckiest of many means, so the bar for chance is high."""
    return min(peak - last, peak - random) > 4 * error and peak - last > (peak - random) / 2


def better_network(evidence: Evidence) -> str | None:
    agent, random = evidence.agent, evidence.random
    if not (agent and evidence.earlier):
        return None
    path, best = max(evidence.earlier.items(), key=lambda item: item[1].mean)
    is_clear = is_clearly_above(best, agent) and is_clearly_above(best, random)
    if not (is_clear and has_lost_half(best.mean, agent.mean, random.mean, error=0)):
        return None
    return f"{path} gets {best.mean:.4g} on the same episodes, so use that."


def better_evaluation(evidence: Evidence) -> str | None:
    subject = evidence.subject
    steps, means = evidence.curve(EVALUATIONS)
    random = subject.summary.get("random_return") if subject.has_evaluation_env else evidence.random.mean
    spread = max(np.std(played.scores) for played in evidence.plays)
    error = spread / math.sqrt(evidence.args.eval_episodes)
    if not len(means) or random is None or not has_lost_half(means.max(), means[-1], random, error):
        return None
    return f"The evaluation at step {steps[means.argmax()]:,.0f} got {means.max():.4g}, and the last {means[-1]:.4g}."


def better_training(evidence: Evidence) -> str | None:
    """For the many runs that are evaluated only at their end."""
    stretches, agent = evidence.stretches(), evidence.agent
    if not stretches or any(played.was_capped for played in evidence.plays):
        return None
    steps, returns = max(stretches, key=lambda stretch: stretch.values.mean())
    last = agent.mean if agent else -math.inf
    if not evidence.subject.summary:  # in mid-run, one network may be poor between good ones
        last = max(last, stretches[-1].values.mean())
    error = math.hypot(returns.std() / math.sqrt(len(returns)), (agent or evidence.random).error)
    if not has_lost_half(returns.mean(), last, evidence.random.mean, error):
        return None
    return f"Training episodes got {returns.mean():.4g} near step {steps.mean():,.0f}, and it now gets {last:.4g}."


def got_worse(evidence: Evidence) -> Finding | None:
    if not (reason := better_network(evidence) or better_evaluation(evidence) or better_training(evidence)):
        return None
    changes = {"save_best": True, "anneal_lr": True} | lower_rate(evidence.args)
    return Finding("The last network is much worse than an earlier one", reason, changes)


def one_action(evidence: Evidence) -> Finding | None:
    agent, args = evidence.agent, evidence.args
    if not (agent and agent.choices):
        return None
    counts = np.bincount(agent.choices)
    if counts.max() < NEARLY_ALWAYS * counts.sum():
        return None
    # One action may be all that the task asks for. Then exploring has found nothing better.
    returns = [*evidence.curve(RETURNS).values, *evidence.random.scores]
    if evidence.beats_random and agent.mean >= np.quantile(returns, 0.95) - 1e-6 * abs(agent.mean):
        return None
    reason = f"It chose its action {counts.argmax()} in {counts.max():,} of {counts.sum():,} steps."
    if all(np.array_equal(played.lowest, played.highest) for played in evidence.plays):
        return Finding(
            "The agent always plays one action", f"{reason} Its observation never changes; check the env.", {}
        )
    changes = more_exploration(args) | lower_rate(args)
    changes = changes or {"normalize_obs": True, "layer_norm": True, "total_timesteps": 2 * args.total_timesteps}
    return Finding("The agent always plays one action", reason, changes)


def no_better_than_random(evidence: Evidence) -> Finding | None:
    if not evidence.agent or evidence.beats_random:
        return None
    args, title = evidence.args, "The agent is not clearly better than a random player"
    if not evidence.subject.summary and evidence.step < args.total_timesteps / 2:
        return Finding(title, "No fault shows, and most of the run is still to come. Let it go on, or resume it.", {})
    reason = "No single fault shows. It may need more time, or memory: docs/guides/troubleshooting.md says how to tell."
    changes = more_exploration(args) | lower_rate(args)
    changes = changes or {"normalize_obs": True, "layer_norm": True, "total_timesteps": 4 * args.total_timesteps}
    return Finding(title, reason, changes)


def examine(evidence: Logs) -> list[Finding]:
    """Causes before what they lead to, and so the likeliest first."""
    if not isinstance(evidence, Evidence):
        return list(filter(None, [no_updates(evidence), values_not_finite(evidence) or values_past_the_log(evidence)]))
    on_rewards = evidence.subject.learns_from_rewards
    scales = [observations_out_of_scale(evidence), rewards_out_of_scale(evidence) if on_rewards else None]
    if idle := no_updates(evidence):  # so its network says nothing
        return list(filter(None, [idle, *scales]))
    causes = [
        no_reward(evidence) if on_rewards else None,
        *scales,
        no_syncs(evidence) if on_rewards else None,
        values_not_finite(evidence) or (values_too_large(evidence) if on_rewards else None),
        short_horizon(evidence) if on_rewards else None,
        got_worse(evidence),
    ]
    found = list(filter(None, causes))
    if stuck := one_action(evidence):
        follows = stuck._replace(reason=f"{stuck.reason} That may follow from the above.", changes={})
        found.append(follows if found else stuck)
    return found or list(filter(None, [no_better_than_random(evidence)]))
