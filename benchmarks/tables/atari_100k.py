"""The docs' tables and plot of Atari-100k. A figure over several games is given only once all of them are in."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.atari_100k import BBF, GAMES, PEERS, PLAIN, Preset, games_played, is_complete, runs_on, scores_on
from benchmarks.harness.origins import listed
from benchmarks.harness.results import figures
from benchmarks.harness.tables import Table
from dqn_vec_extras._common.writing import markdown_table
from dqn_vec_extras.report.figures import save_figure
from dqn_vec_extras.report.records import Record
from dqn_vec_extras.report.several_envs.aggregates import Estimate, Scores, aggregates, profile
from dqn_vec_extras.report.several_envs.atari import RANDOM_AND_HUMAN
from dqn_vec_extras.report.several_envs.figures import bands_figure
from dqn_vec_extras.report.several_envs.tables import describe, interval_over

# Over all of their runs, as ours are, so they do not follow from the means below.
PUBLISHED_IQMS = (0.280, 0.337)
UNTOUCHED_IQMS = {PLAIN: (0.255, 0.316), BBF: (0.215, 0.251)}  # on the games that this preset was not tuned on
# Means of 100 runs by Agarwal et al., as in results/data of https://github.com/eloialonso/iris.
PUBLISHED = {
    "Alien": (865.2, 841.9),
    "Amidar": (137.8, 179.7),
    "Assault": (579.6, 565.6),
    "Asterix": (763.6, 962.5),
    "BankHeist": (232.9, 345.4),
    "BattleZone": (10165.3, 14834.1),
    "Boxing": (9.0, 35.7),
    "Breakout": (19.8, 19.6),
    "ChopperCommand": (844.6, 946.3),
    "CrazyClimber": (21539.0, 36700.5),
    "DemonAttack": (1321.5, 517.6),
    "Freeway": (20.3, 19.3),
    "Frostbite": (1014.2, 1170.7),
    "Gopher": (621.6, 660.6),
    "Hero": (4167.9, 5858.6),
    "Jamesbond": (349.1, 366.5),
    "Kangaroo": (1088.4, 3617.4),
    "Krull": (4402.1, 3681.6),
    "KungFuMaster": (11467.4, 14783.2),
    "MsPacman": (1218.1, 1318.4),
    "Pong": (-9.1, -5.4),
    "PrivateEye": (3.5, 86.0),
    "Qbert": (1810.7, 866.3),
    "RoadRunner": (11211.4, 12213.1),
    "Seaquest": (352.3, 558.1),
    "UpNDown": (4324.5, 10859.2),
}
THRESHOLDS = np.linspace(0, 2, 101)


def normalised(game: str, scores: Sequence[float] | np.ndarray) -> np.ndarray:
    random, human = RANDOM_AND_HUMAN[game]
    return (np.asarray(scores) - random) / (human - random)


def our_scores(preset: Preset, games: list[str]) -> Scores:
    return [normalised(game, scores_on(preset, game)) for game in games]


def whole_seeds(preset: Preset) -> int:
    """How many seeds have played every game."""
    return min(len(runs_on(preset, game)) for game in GAMES)


def even_scores(preset: Preset, games: list[str]) -> Scores:
    """Of those seeds alone. With more runs in some games, the IQM would cut off another share of them."""
    return [scores[: whole_seeds(preset) or None] for scores in our_scores(preset, games)]


def peer_scores(peer: int, games: list[str]) -> Scores:
    return [normalised(game, [PUBLISHED[game][peer]]) for game in games]


def longest_minutes(runs: list[Record]) -> str:
    """Of the runs on a CPU."""
    on_cpu = [run.summary for run in runs if run.summary["device"] == "cpu"]
    seconds = [summary["train_seconds"] + summary["eval_seconds"] for summary in on_cpu]
    return f"{max(seconds) / 60:.0f}" if seconds else "on a GPU"


def by_game(preset: Preset) -> str:
    rows = []
    for game in GAMES:
        if runs := runs_on(preset, game):
            score = scores_on(preset, game).mean()
            others = [f"{value:,.1f}" for value in (*PUBLISHED[game], *RANDOM_AND_HUMAN[game])]
            name = f"{game} (tuned on)" if game in preset.tuned_on else game
            share = normalised(game, [score])[0]
            rows.append([name, len(runs), f"{score:,.1f}", *others, f"{share:z.2f}", longest_minutes(runs)])
    return markdown_table(
        ["Game", "Runs", "dqn-vec", *PEERS, "Random", "Human", "Normalised", "Minutes, at most"], rows
    )


def our_cells(preset: Preset, games: list[str]) -> list[str]:
    if missing := [game for game in games if not runs_on(preset, game)]:
        return [f"run on {len(games) - len(missing)} of these games", "-", "-"]
    scores = even_scores(preset, games)
    found = aggregates(scores)
    return [describe(found[name], interval_over(scores), 3) for name in ("iqm", "mean", "median")]


def summary_rows(label: str, games: list[str], presets: list[Preset], peer_iqms: tuple[float, ...]) -> list[list[str]]:
    rows = [[label, preset.name, *our_cells(preset, games)] for preset in presets]
    for index, peer in enumerate(PEERS):
        theirs = aggregates(peer_scores(index, games))
        centres = [peer_iqms[index], theirs["mean"].centre, theirs["median"].centre]
        rows.append([label, peer, *(f"{centre:.3f}" for centre in centres)])
    return rows


def summary() -> str:
    rows = summary_rows(f"all {len(GAMES)}", GAMES, [BBF, PLAIN], PUBLISHED_IQMS)
    label = f"the {len(BBF.untouched)} that neither preset was tuned on"
    rows += summary_rows(label, BBF.untouched, [BBF, PLAIN], UNTOUCHED_IQMS[BBF])
    label = f"the {len(PLAIN.untouched)} that {PLAIN.name} was not tuned on"
    rows += summary_rows(label, PLAIN.untouched, [PLAIN], UNTOUCHED_IQMS[PLAIN])
    return markdown_table(["Games", "Agent", "IQM", "Mean", "Median"], rows)


def chances() -> str:
    labels = {"all": f"all {len(GAMES)}", "untouched": "those not tuned on"}
    rows = [
        [preset, label, *(describe(Estimate(*found[games][peer]), "runs", 2) for peer in PEERS)]
        for preset, found in figures("atari-100k-chances")["chances"].items()
        for games, label in labels.items()
    ]
    return markdown_table(["Preset", "Games", *(f"Beats {peer}" for peer in PEERS)], rows)


def overall_iqm(preset: Preset, games: list[str] = GAMES) -> str:
    return f"{aggregates(even_scores(preset, games))['iqm'].centre:.3f}"


def games_where(preset: Preset, holds: Callable[[float, np.ndarray], bool]) -> str:
    """`holds` is given our mean normalised score in a game, and those of the published agents."""
    played = games_played(preset)
    scores = zip(played, our_scores(preset, played), strict=True)
    games = [game for game, ours in scores if holds(ours.mean(), normalised(game, PUBLISHED[game]))]
    return listed(games or ["no game"])


def leads(preset: Preset) -> str:
    return games_where(preset, lambda ours, theirs: ours > max(theirs))


def failures(preset: Preset) -> str:
    return games_where(preset, lambda ours, theirs: ours < min(theirs) / 2)


def behind_the_plain_preset() -> str:
    games = [game for game in games_played(BBF) if scores_on(BBF, game).mean() < scores_on(PLAIN, game).mean()]
    return listed(games or ["no game"])


def costs() -> str:
    found = figures("atari-100k-profile")
    shares = found["run"] | {f"of updating, {kind}": share for kind, share in found["update"].items()}
    cells = [*(f"{share:.0%}" for share in shares.values()), f"{found['peak_bytes'] / 1e9:.2f} GB"]
    return markdown_table([*(name.capitalize() for name in shares), "Peak memory"], [cells])


def draw_profiles(path: Path) -> None:
    presets = list(filter(is_complete, (PLAIN, BBF)))
    if not presets:
        return
    bands = {preset.name: (THRESHOLDS, profile(even_scores(preset, GAMES), THRESHOLDS)) for preset in presets}
    for index, peer in enumerate(PEERS):
        shares = profile(peer_scores(index, GAMES), THRESHOLDS).centre
        bands[f"{peer}, the games' means"] = (THRESHOLDS, Estimate(shares, shares, shares))
    save_figure(bands_figure(bands, "human-normalised score", "share of runs above it"), path)


TABLES = {
    "atari_100k_games": Table(lambda: by_game(PLAIN), PLAIN.name),
    "atari_100k_bbf_games": Table(lambda: by_game(BBF), BBF.name),
    "atari_100k_summary": Table(summary),
    "atari_100k_chances": Table(chances, "atari-100k-chances"),
    "atari_100k_costs": Table(costs, "atari 100k-profile"),
}
FIGURES = {
    "atari_100k_iqm": lambda: overall_iqm(PLAIN),
    "atari_100k_failures": lambda: failures(PLAIN),
    "atari_100k_failures_of_all": lambda: games_where(PLAIN, lambda ours, theirs: max(ours, *theirs) < 0.05),
    "atari_100k_leads": lambda: leads(PLAIN),
    "atari_100k_bbf_iqm": lambda: overall_iqm(BBF),
    "atari_100k_bbf_untouched_iqm": lambda: overall_iqm(BBF, BBF.untouched),
    "atari_100k_bbf_leads": lambda: leads(BBF),
    "atari_100k_bbf_failures": lambda: failures(BBF),
    "atari_100k_bbf_behind_plain": behind_the_plain_preset,
    "atari_100k_bbf_peak": lambda: f"{figures('atari-100k-bbf-memory')['peak_bytes'] / 1e9:.2f}",
}
PLOTS = {"atari-100k.png": draw_profiles}
