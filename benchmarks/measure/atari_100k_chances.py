"""How likely a run of an Atari-100k preset is to beat a run of a published agent, on a game picked at random."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.atari_100k import BBF, GAMES, PEERS, PLAIN, Preset, is_complete, scores_on
from dqn_vec_extras._common.writing import update_results
from dqn_vec_extras.report.several_envs.aggregates import probability_of_improvement
from dqn_vec_runtime import plain_errors
from dqn_vec_runtime.public.settings import parse_flags


@dataclass
class Options:
    """Compare the presets' published runs with those of DrQ(eps) and SPR, into atari-100k-chances.json."""

    their_runs: Path
    """the folder results/data of https://github.com/eloialonso/iris, with each agent's final scores by game"""
    results: Path = Path("runs/figures")
    """folder of that file"""


def chances_of(preset: Preset, their_runs: Path) -> dict[str, dict[str, list[float]]]:
    """By set of games and by agent: the probability of improvement, and the ends of its interval."""
    chances: dict[str, dict[str, list[float]]] = {"all": {}, "untouched": {}}
    for peer in PEERS:
        by_game = json.loads((their_runs / f"{peer}.json").read_bytes())
        for name, games in (("all", GAMES), ("untouched", preset.untouched)):
            ours = [scores_on(preset, game) for game in games]
            theirs = [np.array(by_game[game]) for game in games]
            chances[name][peer] = [round(float(number), 3) for number in probability_of_improvement(ours, theirs)]
    return chances


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        presets = filter(is_complete, (PLAIN, BBF))
        chances = {preset.name: chances_of(preset, options.their_runs) for preset in presets}
        update_results(options.results / "atari-100k-chances.json", {"chances": chances})


if __name__ == "__main__":
    main()
