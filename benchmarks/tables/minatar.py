"""The docs' tables of the MinAtar preset and of Rainbow's parts."""

from statistics import mean, median

from benchmarks.harness.results import figures, runs_of
from benchmarks.harness.tables import Table
from dqn_vec_extras._common.writing import markdown_table
from dqn_vec_extras.report.figures import plot
from dqn_vec_extras.report.groups import Groups, column
from dqn_vec_extras.report.records import Record

# Roughly where the curves of Young and Tian's DQN end, after 5,000,000 steps.
PUBLISHED = {"breakout": 10, "asterix": 17, "freeway": 50, "seaquest": 20, "space_invaders": 44}
ABLATED_GAMES = ("breakout", "space_invaders")
VARIANTS = ("none", "dueling", "prioritized", "quantile", "noisy", "munchausen")


def game_runs(name: str, game: str, method: str) -> list[Record]:
    runs = runs_of(name, "minatar.gym:BaseEnv")
    return [run for run in runs if run.settings["env_kwargs"]["game"] == game and run.method == method]


def title(game: str) -> str:
    return game.replace("_", " ").title()


def scores(runs: list[Record]) -> str:
    returns = column(runs, "train_return")
    by_seed = f" ({', '.join(f'{value:.1f}' for value in returns)})" * (len(runs) > 1)
    return f"{mean(returns):.1f}{by_seed}" if runs else "-"


def minutes(runs: list[Record]) -> str:
    return f"{median(column(runs, 'train_seconds')) / 60:.1f}" if runs else "-"


def minatar() -> str:
    rows = []
    for game, published in PUBLISHED.items():
        ours, sb3 = game_runs("minatar", game, "dqn_vec"), game_runs("minatar", game, "sb3")
        rows.append([title(game), scores(ours), minutes(ours), scores(sb3), minutes(sb3), published])
    header = ["Game", "dqn-vec (by seed)", "Minutes", "SB3", "Minutes", "MinAtar's DQN, 5 million steps"]
    return markdown_table(header, rows)


def ablation() -> str:
    def seconds(variant: str) -> float:
        runs = [run for game in ABLATED_GAMES for run in game_runs("rainbow", game, variant)]
        return median(column(runs, "train_seconds"))

    rows = [[variant, *(scores(game_runs("rainbow", game, variant)) for game in ABLATED_GAMES),
             f"{seconds(variant) / seconds('none'):.2f}"] for variant in VARIANTS]  # fmt: skip
    return markdown_table(["Part", *(f"{title(game)} (by seed)" for game in ABLATED_GAMES), "Time"], rows)


def priority_sampling() -> str:
    sizes = figures("priorities")["sizes"]
    smallest = next(iter(sizes.values()))
    rows = [[f"{int(size):,}", *(f"{found[key]} ({found[key] / smallest[key]:.2f})" for key in ("sample", "refresh"))]
            for size, found in sizes.items()]  # fmt: skip
    return markdown_table(["Transitions", "Sampling, µs (ratio)", "Refreshing, µs (ratio)"], rows)


def curves() -> Groups:
    names = {"dqn_vec": "dqn-vec", "sb3": "SB3"}
    return {
        title(game): {label: runs for method, label in names.items() if (runs := game_runs("minatar", game, method))}
        for game in PUBLISHED
    }


TABLES = {
    "minatar": Table(minatar, "minatar"),
    "ablation": Table(ablation, "rainbow ablation"),
    "priority_sampling": Table(priority_sampling, "rainbow sampling"),
}
PLOTS = {"minatar.png": lambda path: plot(curves(), path)}
