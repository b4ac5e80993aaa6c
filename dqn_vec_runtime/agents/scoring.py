"""Evaluating an agent without leaving a trace, and putting its episodes into figures."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from torch import nn

from dqn_vec_runtime.agents.loading import load_agent
from dqn_vec_runtime.agents.resting import RestingGame, lets_games_rest
from dqn_vec_runtime.base.devices import configured_torch
from dqn_vec_runtime.base.errors import UserError, say, tell
from dqn_vec_runtime.base.interface import BATCHED, Agent, AnyScript, Episode, Json, Make, Purpose, Settings
from dqn_vec_runtime.base.seeds import preserved_globals, seeded_globals
from dqn_vec_runtime.envs.batched.scoring import plays_whole_batch
from dqn_vec_runtime.envs.checking.backstage import refuse_statistics, rehearse_for
from dqn_vec_runtime.envs.checking.boundary import boundary_of, seeded_layer
from dqn_vec_runtime.envs.checking.rehearsal import Findings
from dqn_vec_runtime.envs.loading.no_env import NAME_ONE, NO_ENV, NO_RETURN
from dqn_vec_runtime.envs.stepping.figures import collected_figures
from dqn_vec_runtime.folder.stored import folder_of, read_settings, settings_near
from dqn_vec_runtime.folder.tensors import list_checkpoints, read_tensors
from dqn_vec_runtime.settings.values import for_evaluation

MOST_BATCHES = 10  # of one env each, in which an evaluation plays a batched env


@contextmanager
def preserved_modes(network: nn.Module) -> Iterator[None]:
    """Each layer gets its own mode back, where `train()` would also wake one that is meant to stay frozen."""
    modes = {module: module.training for module in network.modules()}
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


@dataclass(frozen=True)
class Rehearsed:
    """A `make` whose envs are built as the training's were, and treated as the rehearsal found that they need."""

    make: Make
    findings: Findings
    run_seed: int
    longest_episode: int = 0  # that training has seen end
    rests_games: bool = False

    def __call__(self, args: Settings, index: int, num_envs: int, purpose: Purpose, video_dir: Path | None) -> gym.Env:
        with seeded_globals(self.run_seed):
            env = self.make(args, index, num_envs, purpose, video_dir)
        if args.eval_max_steps is None:  # the default cap is for episodes that never end
            seeded_layer(env).cap = max(seeded_layer(env).cap, 2 * self.longest_episode)
        boundary_of(env).seeds_once = self.findings.restarts_on_seed
        if self.rests_games and hasattr(env.unwrapped, "ale"):
            return RestingGame(env, games=len(range(index, args.eval_episodes, num_envs)))
        return env


def rehearsed(make: Make, args: Settings, together: bool) -> Rehearsed:
    """For a saved agent. An env that draws its layout as it is built gets the run's, whatever --seed is now."""
    saved = settings_near(str(args.evaluate))
    run_seed = saved.get("seed", args.seed)
    count = 2 if together else 1
    factories: list[Any] = [partial(make, args, index, count, "scoring", None) for index in range(count)]
    findings = rehearse_for(factories, run_seed, args.env_id, args.vector_env == "async", together)
    if findings.normalizes and list(args.wrappers) != saved.get("wrappers"):  # an earlier release's run still opens
        refuse_statistics(args.env_id)
    return Rehearsed(make, findings, run_seed, longest_episode_of(folder_of(str(args.evaluate))))


def used_masks(args: Settings) -> bool | None:
    """As the summary of the run that --evaluate names says, if the env is still that run's."""
    if args.chosen & {"env_id", "env_kwargs", "wrappers", "action_masks", "vector_env", "config"}:
        return None
    with suppress(UserError, LookupError):
        return bool(read_settings(folder_of(str(args.evaluate)) / "summary.json")["used_masks"])
    return None


def longest_episode_of(run_dir: Path) -> int:
    with suppress(UserError, LookupError, TypeError, ValueError):
        if (run_dir / "summary.json").exists():
            return int(read_settings(run_dir / "summary.json")["longest_episode"])
        return int(read_tensors(list_checkpoints(run_dir)[-1])["counters"]["tally"]["longest_episode"])
    return 0


def play_episodes(
    script: AnyScript, args: Settings, agent: Agent, make: Rehearsed, purpose: Purpose, video_dir: Path | None = None
) -> list[Episode]:
    if args.env_id == NO_ENV:
        raise UserError(NAME_ONE)
    args = for_evaluation(args)
    if plays_whole_batch(args):
        if video_dir:  # of a batch of one
            play_episodes(script, replace(args, num_envs=1, eval_episodes=1), agent, make, purpose, video_dir)
        args = replace(args, eval_episodes=math.ceil(args.eval_episodes / args.num_envs) * args.num_envs)
    elif make.findings.restarts_on_seed or make.findings.remembers:  # several copies would all play its first episodes
        args = replace(args, num_envs=1)
    elif args.vector_env in BATCHED:
        args = replace(args, num_envs=min(args.num_envs, MOST_BATCHES))
    make = replace(make, rests_games=lets_games_rest(script))
    agent = copy.copy(agent)
    vars(agent).pop("q_values", None)  # uncompiled, as --evaluate will be
    with preserved_globals(), preserved_modes(agent.q_network):
        return script.evaluate(args, agent, video_dir, purpose, make)


def score(script: AnyScript, agent: Agent, make: Rehearsed, purpose: Purpose, video_dir: Path | None = None) -> Json:
    with collected_figures() as collected:
        episodes = play_episodes(script, agent.args, agent, make, purpose, video_dir)
    figures = [collected[-1].of_episode(number) for number in range(len(episodes))] if collected else []
    return summarize(episodes, figures, agent.args.log_info)


def score_random_player(script: AnyScript, agent: Agent, make: Rehearsed) -> float:
    """Its mean return on the episodes that the agent is scored on."""
    args = replace(agent.args, eval_epsilon=1.0)
    return float(np.mean([episode.score for episode in play_episodes(script, args, agent, make, "scoring")]))


def summarize(episodes: Sequence[Episode], figures: list[dict[str, float]], keys: Iterable[str]) -> Json:
    returns = [episode.score for episode in episodes]
    if capped := sum(episode.capped for episode in episodes):
        tell(f"note: {capped} of {len(returns)} evaluation episodes were capped; --eval-max-steps sets where")
    result = {"eval_return": float(np.mean(returns)), "eval_returns": returns, "eval_capped": capped}
    for key in keys:
        given = (of_episode.get(key, math.nan) for of_episode in figures)
        if not (values := list(filter(math.isfinite, given))):
            tell(f"warning: --log-info: no evaluation episode had a number in info[{key!r}]")
        if values and all(isinstance(value, bool) for value in values):  # a flag that is missing is false
            values += [False] * (len(episodes) - len(values))
        result[f"eval_{key}"] = float(np.mean(values)) if values else None
        result[f"eval_{key}_count"] = len(values)
    return result


def readable(score: float) -> str:
    """With two decimals, or more where a score is too small for those."""
    return f"{score:.2g}" if 0 < abs(score) < 0.1 else f"{score:.2f}"


def describe_evaluation(result: Json, keys: Iterable[str] = ()) -> str:
    if not (returns := result["eval_returns"]):
        return NO_RETURN
    spread = f"std {readable(float(np.std(returns)))} over {len(returns)} episodes"
    words = [f"eval_return={readable(result['eval_return'])} ({spread})"]
    if capped := result.get("eval_capped"):
        words.append(f"({capped} cut off)")
    for key in keys:
        if result[f"eval_{key}"] is not None:
            words.append(f"eval_{key}={result[f'eval_{key}']:.3g}")
            if (count := result[f"eval_{key}_count"]) < len(returns):
                words.append(f"(over the {count} that gave it)")
    return " ".join(words)


def score_saved_agent(script: AnyScript, args: Settings, make: Make) -> Json:
    """--evaluate."""
    path = Path(str(args.evaluate)).resolve()
    name = path.name if path.is_dir() else path.parent.name
    video_dir = Path("videos", f"{name}-eval") if args.capture_video else None
    with configured_torch(args.seed, args.torch_threads, args.torch_deterministic):
        agent = load_agent(script, for_evaluation(args), make)
        together = min(args.num_envs, args.eval_episodes) > 1
        result = score(script, agent, rehearsed(make, agent.args, together), "scoring", video_dir)
    say(describe_evaluation(result, args.log_info))
    return result
