"""Evaluating an agent without leaving a trace, and putting its episodes into figures."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from torch import nn

from dqn_vec_runtime.agents.loading import load_agent
from dqn_vec_runtime.devices import configured_torch
from dqn_vec_runtime.errors import say, tell
from dqn_vec_runtime.interface import Agent, AnyScript, Episode, Json, Make, Purpose, Settings
from dqn_vec_runtime.seeds import preserved_globals


@contextmanager
def preserved_modes(network: nn.Module) -> Iterator[None]:
    """Each layer gets its own mode back, where `train()` would also wake one that is meant to stay frozen."""
    modes = {module: module.training for module in network.modules()}
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def score(script: AnyScript, agent: Agent, make: Make, purpose: Purpose, video_dir: Path | None = None) -> Json:
    args = agent.args
    agent = copy.copy(agent)
    vars(agent).pop("q_values", None)  # uncompiled, as --evaluate will be
    with preserved_globals(), preserved_modes(agent.q_network):
        episodes = script.evaluate(args, agent, video_dir, purpose, make)
    return summarize(episodes, args.eval_max_steps, args.log_info)


def summarize(episodes: Sequence[Episode], cap: int, keys: Iterable[str]) -> Json:
    returns = [episode.score for episode in episodes]
    if capped := sum(episode.capped for episode in episodes):
        tell(f"note: {capped} of {len(returns)} evaluation episodes were capped at --eval-max-steps {cap}")
    result = {"eval_return": float(np.mean(returns)), "eval_returns": returns, "eval_capped": capped}
    for key in keys:
        given = (episode.figures.get(key, math.nan) for episode in episodes)
        if not (values := list(filter(math.isfinite, given))):
            tell(f"warning: --log-info: no evaluation episode had a number in info[{key!r}]")
        result[f"eval_{key}"] = float(np.mean(values)) if values else None
    return result


def describe_evaluation(result: Json, keys: Iterable[str] = ()) -> str:
    returns = result["eval_returns"]
    more = "".join(f" eval_{key}={result[f'eval_{key}']:.3g}" for key in keys if result[f"eval_{key}"] is not None)
    return f"eval_return={result['eval_return']:.2f} (std {np.std(returns):.2f} over {len(returns)} episodes){more}"


def score_saved_agent(script: AnyScript, args: Settings, make: Make) -> Json:
    """--evaluate."""
    path = Path(str(args.evaluate)).resolve()
    name = path.name if path.is_dir() else path.parent.name
    video_dir = Path("videos", f"{name}-eval") if args.capture_video else None
    with configured_torch(args.seed, args.torch_threads, args.torch_deterministic):
        result = score(script, load_agent(script, args, make), make, "scoring", video_dir)
    say(describe_evaluation(result, args.log_info))
    return result
