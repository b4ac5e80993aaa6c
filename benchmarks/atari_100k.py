"""The two presets of Atari-100k: the parts of a suite that run one, and its published runs."""

import os
import shlex
from typing import NamedTuple

import numpy as np

from benchmarks.harness.results import ROOT, runs_of
from benchmarks.suite import AVX2_ALONE, Sweep
from dqn_vec_extras.report.groups import column
from dqn_vec_extras.report.records import Record
from dqn_vec_extras.report.several_envs.atari import RANDOM_AND_HUMAN

GAMES = list(RANDOM_AND_HUMAN)
PEERS = ("DrQ(eps)", "SPR")
SEEDS = {1: "", 2: "seed-2/"}  # with how their parts' names begin; the presets were tuned on seeds above 100


class Preset(NamedTuple):
    name: str  # also of its suite, and of its file in results/
    script: str
    tuned_on: tuple[str, ...]

    @property
    def untouched(self) -> list[str]:
        return [game for game in GAMES if game not in self.tuned_on]


PLAIN = Preset("atari-100k", "dqn_vec_atari", ("Boxing", "Breakout", "Freeway", "MsPacman", "Pong", "Qbert"))
BBF = Preset("atari-100k-bbf", "train", (*PLAIN.tuned_on, "BankHeist", "CrazyClimber", "Gopher", "RoadRunner"))


def env_id_of(game: str) -> str:
    return f"{game}NoFrameskip-v4"


def one_game(preset: Preset, game: str, seed: int, part: str, results: str, changes: str = "") -> Sweep:
    flags = f"--config presets/{preset.name}.json {changes}".strip()
    cluster = os.environ.get("RAY_ADDRESS")  # as Ray's own tools and jobs have it
    options = f"--ray-address {shlex.quote(cluster)}" if cluster else ""
    return Sweep(part, results, [seed], flags, preset.script, AVX2_ALONE, env_id=env_id_of(game), options=options)


def every_game(preset: Preset) -> list[Sweep]:
    return [one_game(preset, game, seed, SEEDS[seed] + game.lower(), preset.name) for seed in SEEDS for game in GAMES]


def runs_on(preset: Preset, game: str) -> list[Record]:
    any_published = (ROOT / "results" / f"{preset.name}.json").exists()
    return runs_of(preset.name, env_id_of(game)) if any_published else []


def scores_on(preset: Preset, game: str) -> np.ndarray:
    return np.array(column(runs_on(preset, game), "eval_return"))


def games_played(preset: Preset) -> list[str]:
    return [game for game in GAMES if runs_on(preset, game)]


def is_complete(preset: Preset) -> bool:
    return games_played(preset) == GAMES
