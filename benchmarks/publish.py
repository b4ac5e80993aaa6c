"""Rewrite the docs' tables and plots from results/. A table stands between `<!-- NAME -->` and `<!-- end -->`."""

import ast
import inspect
import json
import re
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import dqn_vec
import dqn_vec_atari
from benchmarks import env_tables, invariance, minatar_tables, preset_tables, recipe_tables, speed_tables, tuning
from benchmarks.results import ROOT, each_seed, figures, runs_of
from dqn_vec_extras.common.writing import markdown_table, write_text
from dqn_vec_extras.report.figures import plot
from dqn_vec_extras.report.groups import column, group
from dqn_vec_extras.report.intervals import describe
from dqn_vec_extras.report.records import read_results

CLEANRL_PUBLISHED = {"CartPole-v1": 488.7, "Acrobot-v1": -91.5, "MountainCar-v0": -195.0}


def defaults() -> str:
    rows = []
    for env_id, published in CLEANRL_PUBLISHED.items():
        runs = runs_of("defaults", env_id)
        rows.append([env_id, len(runs), describe(column(runs, "train_return")) if runs else "not measured",
                     each_seed(runs, "train_return") or "-", published])  # fmt: skip
    return markdown_table(["Env", "Seeds", "Training return (95% interval)", "By seed", "CleanRL, published"], rows)


def atari_checks() -> str:
    found = figures("atari")
    full = found["peak_bytes_full"]

    def peak(name: str) -> str:
        return f"{found[name] / 1e9:.2f} GB ({found[name] / full - 1:+.1%})"

    return markdown_table(["Check", "Measured"], [
        ["ALE games that start and take 20 steps", found["games_started"]],
        [f"Bytes a transition, at {found['buffer_size']:,}", f"{found['replay_bytes'] / found['buffer_size']:,.0f}"],
        ["Peak memory with the buffer full", f"{full / 1e9:.2f} GB"],
        ["Peak while saving it", peak("peak_bytes_saving")],
        ["Peak while resuming it, training a step and saving again", peak("peak_bytes_resuming")],
        ["Disk for two checkpoints 100,000 steps apart", f"{found['disk_bytes_two_checkpoints'] / 1e9:.2f} GB"],
    ])  # fmt: skip


def hardware() -> str:
    machines = sorted({figures(path.stem)["hardware"] for path in ROOT.glob("results/*.json")})
    return markdown_table(["Measured on"], [[machine] for machine in machines])


def flag_help(script: ModuleType) -> dict[str, str]:
    body = ast.parse(inspect.getsource(script.Args)).body[0].body  # type: ignore[attr-defined]
    return {field.target.id: after.value.value for field, after in zip(body, body[1:], strict=False)  # type: ignore
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)}  # fmt: skip


def flags() -> str:
    def default(script: ModuleType, name: str) -> str:
        value = getattr(script.Args(), name, "-")
        if isinstance(value, bool):
            return "on" if value else "off"
        if isinstance(value, tuple):
            return " ".join(map(str, value)) or "unset"
        return "unset" if value in (None, "") else json.dumps(value).strip('"')

    helps = flag_help(dqn_vec) | flag_help(dqn_vec_atari)
    rows = [[dqn_vec.flag(name), default(dqn_vec, name), default(dqn_vec_atari, name), helps[name]] for name in helps]
    return markdown_table(["Flag", "dqn_vec.py", "dqn_vec_atari.py", "Meaning"], rows)


TABLES: dict[str, Callable[[], str]] = {table.__name__: table for table in (defaults, atari_checks, hardware, flags)}
for module in (env_tables, invariance, minatar_tables, preset_tables, recipe_tables, speed_tables, tuning):
    TABLES |= module.TABLES


def with_fresh_tables(text: str) -> str:
    pattern = r"<!-- (\w+) -->\n.*?<!-- end -->"
    return re.sub(pattern, lambda old: f"<!-- {old[1]} -->\n\n{TABLES[old[1]]()}\n<!-- end -->", text, flags=re.DOTALL)


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def draw_plots() -> None:
    images = ROOT / "docs" / "images"
    invariance.draw(images / "invariance.png")
    plot({"KeyDoor-v0": recipe_tables.sparse_runs()}, images / "sparse.png")
    plot(minatar_tables.curves(), images / "minatar.png")
    plot(preset_tables.curves(), images / "presets.png")
    plot(group(read_results(ROOT / "results" / "pong.json")), images / "pong.png")


def main() -> None:
    for page in pages():
        write_text(page, with_fresh_tables(page.read_text(encoding="utf-8")))
    draw_plots()
    print("rewrote the tables and plots in README.md and docs/")


if __name__ == "__main__":
    main()
