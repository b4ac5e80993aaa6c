"""What makes the scores of different envs comparable: on each env, the two scores that count as 0 and as 1."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dqn_vec_extras.report.groups import column, listed
from dqn_vec_extras.report.records import Record
from dqn_vec_extras.report.several_envs import atari, random_player
from dqn_vec_extras.report.several_envs.reference_file import read_reference_scores
from dqn_vec_runtime import UserError

Runs = dict[str, list[Record]]  # by env


class Ends(NamedTuple):
    low: float
    high: float
    source: str

    def normalise(self, scores: Any) -> np.ndarray:
        if self.high <= self.low:  # no run beat the random player, so there is no progress to take a share of
            return np.zeros_like(scores, float)
        return (np.asarray(scores, float) - self.low) / (self.high - self.low)


class Scale(NamedTuple):
    name: str
    ends: dict[str, Ends]  # by env. One whose ends are not known is left out


def scale_from_file(path: Path, envs: list[str]) -> Scale:
    given = read_reference_scores(path)
    ends = {}
    for env_id in envs:
        names = [name for name in (env_id, atari.game_of(env_id)) if name and name.lower() in given]
        if names:
            ends[env_id] = Ends(*given[names[0].lower()], path.name)
    if lacking := [env_id for env_id in envs if env_id not in ends]:
        way = "add one, or name the other envs in --envs"
        raise UserError(f"--reference-scores {path}: it has no row for {listed(lacking)}; {way}")
    return Scale("reference low to high", ends)


def is_one_of_the_26(env_id: str, runs: list[Record]) -> bool:
    kwargs = [run.settings.get(name) or {} for run in runs for name in ("env_kwargs", "eval_env_kwargs")]
    is_altered = any(given.get(key) for given in kwargs for key in atari.MAKE_ANOTHER_GAME)
    return atari.game_of(env_id) in atari.RANDOM_AND_HUMAN and not is_altered


def human_scale(envs: list[str]) -> Scale:
    games = {env_id: str(atari.game_of(env_id)) for env_id in envs}
    ends = {env_id: Ends(*atari.RANDOM_AND_HUMAN[game], atari.SOURCE) for env_id, game in games.items()}
    return Scale("random to human", ends)


def random_to_best(env_id: str, runs: list[Record], score: str) -> Ends | None:
    scores = [value for value in column(runs, score) if value is not None]
    if not scores:
        return None
    if recorded := [value for value in column(runs, "random_return") if value is not None]:
        return Ends(float(np.mean(recorded)), max(scores), "random play on the runs' evaluation episodes")
    if (played := random_player.play_at_random(env_id, runs)) is not None:
        return Ends(played, max(scores), f"random play on {random_player.EPISODES} episodes, for this report")
    return None


def choose_scale(runs: Runs, score: str, reference_file: Path | None) -> Scale:
    """All envs get one kind of scale, since an average over two kinds would mean nothing."""
    if reference_file:
        return scale_from_file(reference_file, list(runs))
    if all(is_one_of_the_26(env_id, runs[env_id]) for env_id in runs):
        return human_scale(list(runs))
    ends = {env_id: random_to_best(env_id, runs[env_id], score) for env_id in runs}
    return Scale("random to best run", {env_id: found for env_id, found in ends.items() if found})


def doubts_about(scale: Scale, runs: Runs, reference_file: Path | None) -> list[str]:
    doubts = [
        f"no run beat the random player on {env_id}, so every score there counts as 0"
        for env_id, ends in scale.ends.items()
        if ends.high <= ends.low
    ]
    if unknown := [env_id for env_id in runs if env_id not in scale.ends]:
        doubts.append(f"no run on {listed(unknown)} recorded a random player's return, so the scores cannot be "
                      "normalised; give --reference-scores, or add a new run of each")  # fmt: skip
    others = [env_id for env_id in runs if not is_one_of_the_26(env_id, runs[env_id])]
    if not reference_file and 0 < len(others) < len(runs):
        doubts.append(f"no human's score is known for {listed(others)}, so no env is human-normalised; "
                      "name the other envs in --envs, or give --reference-scores")  # fmt: skip
    return doubts
