"""Taking what a suite's parts left under runs/ into results/. Other parts' rows and figures stay as they are."""

import shutil
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.harness.running import DIRTY, ORIGIN, read_origin
from benchmarks.suite import Command, Part, Suite, Sweep, is_chosen
from dqn_vec_extras._common.writing import update_results
from dqn_vec_extras.report.folders import read_object
from dqn_vec_extras.report.records import RESULTS_VERSION, Record, read_results, read_run, save_results
from dqn_vec_runtime import UserError


@dataclass
class Harvest:
    """All that is to be published, so that nothing is written before all of it has been checked."""

    runs: dict[str, list[Record]] = field(default_factory=lambda: defaultdict(list))  # by the file of results/
    figures: list[tuple[str, dict[str, Any], dict[str, str]]] = field(default_factory=list)  # file, figures, origin
    images: list[Path] = field(default_factory=list)


def check_commit(commit: str | None, folder: Path) -> None:
    if not commit or commit.endswith(DIRTY):
        tree = "a tree with uncommitted changes" if commit else "no known commit"
        raise UserError(f"{folder} comes from {tree}; commit, delete that folder, and run its part again")


def checked_origin(suite: Suite, part: Part, folder: Path) -> dict[str, str]:
    if not (origin := read_origin(folder)):
        raise UserError(f"{part.name} has not finished; run bash benchmark.sh {suite.name} {part.name}")
    check_commit(origin["commit"], folder)
    return {"suite": suite.name, "part": part.name} | origin


def as_row(run: Record, origin: dict[str, str], folder: Path) -> Record:
    commit = run.summary.get("git_commit", origin["commit"])  # a run knows it best: it may have ended long after
    check_commit(commit, folder)
    run.summary["origin"] = origin | {"commit": commit}
    run.folder = ""
    return run


def sweep_rows(suite: Suite, sweep: Sweep) -> list[Record]:
    """Exactly one finished run for each seed, so that none is dropped or chosen."""
    runs = [read_run(folder, shows_text=True) for folder in suite.runs_of(sweep)]
    rows = []
    for seed in sweep.seeds:
        found = [run for run in runs if run.seed == seed]
        if len(found) > 1:
            folders = " and ".join(run.folder for run in found)
            raise UserError(f"{folders} are the same seed with other settings or code; delete what is out of date")
        if not found or found[0].state != "finished":
            way = f"run bash benchmark.sh {suite.name} {sweep.name}"
            raise UserError(f"seed {seed} of {sweep.name} has not finished; {way}")
        folder = Path(found[0].folder)
        origin = checked_origin(suite, sweep, folder)
        origin["command"] += f" --seed {seed}"
        rows.append(as_row(found[0], origin, folder))
    return rows


def gather_files(suite: Suite, part: Command, harvest: Harvest) -> None:
    folder = suite.folder(part)
    origin = checked_origin(suite, part, folder)
    for path in sorted(folder.iterdir()):
        if path.suffix in (".gif", ".png", ".svg"):
            harvest.images.append(path)
        elif path.suffix == ".json" and path.name != ORIGIN:
            contents = read_object(path, RESULTS_VERSION)
            if contents.keys() >= {"settings", "runs"}:  # from `report --save`
                harvest.runs[path.stem] += [as_row(run, origin, Path(run.folder)) for run in read_results(path)]
            else:
                harvest.figures.append((path.stem, contents, origin))


def gather(suite: Suite, parts: list[Part]) -> Harvest:
    harvest = Harvest()
    for part in parts:
        if isinstance(part, Command):
            gather_files(suite, part, harvest)
        elif (rows := sweep_rows(suite, part)) and part.results:
            harvest.runs[part.results] += rows
    return harvest


def replace_rows(path: Path, rows: list[Record], suite: str, patterns: list[str]) -> None:
    """The rows of every part that the patterns name go, also those of a part that the suite no longer has."""

    def is_replaced(run: Record) -> bool:
        origin = run.summary["origin"]
        return origin["suite"] == suite and is_chosen(origin["part"], patterns)

    kept = [run for run in read_results(path) if not is_replaced(run)] if path.exists() else []
    runs = sorted(kept + rows, key=lambda run: (run.summary["origin"]["part"], run.seed or 0))
    machines = sorted({run.summary["origin"]["hardware"] for run in runs})
    save_results(path, runs, "; ".join(machines))
    print(f"wrote {path}: {len(rows)} new runs, and {len(kept)} kept")


def replace_figures(path: Path, figures: dict[str, Any], origin: dict[str, str]) -> None:
    earlier = read_object(path).get("origins", []) if path.exists() else []
    others = [old for old in earlier if (old["suite"], old["part"]) != (origin["suite"], origin["part"])]
    figures.pop("hardware", None)  # the file's other figures may be another machine's
    update_results(path, figures | {"origins": [*others, origin]})


def publish_suite(suite: Suite, patterns: list[str], root: Path) -> None:
    parts = suite.choose(patterns)
    harvest = gather(suite, parts)
    replaced = [*patterns, *(part.name for part in parts)] if patterns else []
    for name, rows in harvest.runs.items():
        replace_rows(root / "results" / f"{name}.json", rows, suite.name, replaced)
    for name, figures, origin in harvest.figures:
        replace_figures(root / "results" / f"{name}.json", figures, origin)
    for image in harvest.images:
        shutil.copy(image, root / "docs" / "images")
