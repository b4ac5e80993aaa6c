"""What a report needs of a run, read from dqn-vec's, CleanRL's or SB3's folders, or from a saved results file."""

import json
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dqn_vec_extras.common.writing import write_text
from dqn_vec_runtime.files import FORMAT_VERSION

RESULTS_VERSION = 2  # 2 added each run's folder and tags
CURVE_POINTS = 40
TRAINING = "charts/episodic_return"
EVALUATION = "eval/episodic_return"
Series = tuple[np.ndarray, np.ndarray, np.ndarray]  # steps, values, wall times


@dataclass
class Record:
    name: str
    env_id: str
    method: str
    seed: int | None
    settings: dict[str, Any]
    steps: list[float]  # the middle of each stretch of the run
    returns: list[float]  # the mean training return in it
    seconds: list[float]  # training time up to it
    evaluations: list[list[float]]  # (step, seconds, return)
    summary: dict[str, Any] = field(default_factory=dict)
    folder: str = ""
    tags: dict[str, list[list[float]]] = field(default_factory=dict)  # what else it logged, as (step, seconds, value)

    def curve(self, tag: str) -> np.ndarray:
        """Rows of (step, seconds, value); none if the run did not log this tag."""
        if tag == TRAINING:
            return np.column_stack([self.steps, self.seconds, self.returns])
        return np.array(self.evaluations if tag == EVALUATION else self.tags.get(tag, []), float).reshape(-1, 3)

    def first_to_reach(self, target: float) -> tuple[float, float]:
        """The step and the training time of the first evaluation at or above `target`; infinite if there is none."""
        reached = ((step, seconds) for step, seconds, score in self.evaluations if score >= target)
        return next(reached, (np.inf, np.inf))


def read_events(folder: Path) -> tuple[dict[str, Series], str]:
    """Every scalar of a TensorBoard folder, without what a resumed run replaced, and the hyperparameters' text."""
    logging.getLogger("tensorboard").setLevel(logging.ERROR)
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    scalars = {}
    for tag in events.Tags()["scalars"]:
        rows = np.array([(event.step, event.value, event.wall_time) for event in events.Scalars(tag)]).reshape(-1, 3)
        rows = rows[np.isfinite(rows).all(1)]
        if len(rows):
            steps, values, times = rows[rows[:, 0].argsort(kind="stable")].T
            scalars[tag] = steps, values, times
    text = ""
    with suppress(KeyError, IndexError):
        text = events.Tensors("hyperparameters/text_summary")[0].tensor_proto.string_val[0].decode()
    return scalars, text


def training_seconds(scalars: dict[str, Series], steps: np.ndarray) -> np.ndarray:
    """Time at these steps. The logged speed is the better clock: it leaves out the pause before a resume."""
    if speed := scalars.get("charts/SPS") or scalars.get("time/fps"):
        known = speed[0]
        seconds = speed[0] / np.maximum(speed[1], 1e-9)
    else:
        known, _, times = max(scalars.values(), key=lambda series: len(series[0]))
        seconds = times - times[0]
    past_the_last = np.maximum(0, steps - known[-1]) * seconds[-1] / max(known[-1], 1)
    return np.interp(steps, [0, *known], [0, *seconds]) + past_the_last


def read_object(path: Path, newest: int = 1) -> dict[str, Any]:
    contents = json.loads(path.read_bytes())
    if not isinstance(contents, dict):
        raise ValueError(f"{path.name} is not a JSON object")
    if (version := contents.pop("format_version", 1)) not in range(1, newest + 1):
        raise ValueError(f"{path.name} has format_version {version!r}; this release reads up to {newest}")
    return contents


def identify(folder: Path, hyperparameters: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """A run's settings and summary, as far as the tool that wrote it recorded them."""
    if any(b'"format_version"' in path.read_bytes() for path in folder.glob("config.json")):  # ours, or a peer's
        if not (folder / "summary.json").exists():
            raise ValueError("it has not finished (no summary.json)")
        stamp = folder / "user_code.txt"  # left by a sweep
        code = {"user_code": stamp.read_text()} if stamp.exists() else {}
        settings, summary = (read_object(folder / name, FORMAT_VERSION) for name in ("config.json", "summary.json"))
        return settings | code, summary
    if table := dict(re.findall(r"^\|(\w+)\|(.*)\|$", hyperparameters, re.MULTILINE)):  # CleanRL
        table.pop("param", None)
        return table | {"exp_name": f"CleanRL {table.get('exp_name', '')}".strip()}, {}
    # SB3 writes LOG_FOLDER/NAME_1, NAME_2, ... and no settings. The RL Zoo names LOG_FOLDER after the env.
    folder = folder.resolve()
    return {"env_id": folder.parent.name, "exp_name": "SB3 " + re.sub(r"_\d+$", "", folder.name)}, {}


def rounded(values: Any) -> list[Any]:
    return np.round(values, 2).tolist()


def stretches(series: Series, end: float) -> tuple[np.ndarray, np.ndarray]:
    """The middle of each of CURVE_POINTS equal stretches of a run, and the mean of what was logged in it."""
    steps, values, _ = series
    counts, edges = np.histogram(steps, CURVE_POINTS, (0, max(end, steps[0])))
    sums = np.histogram(steps, edges, weights=values)[0]
    middles = (edges[:-1] + edges[1:]) / 2
    filled = middles[counts > 0]
    middles = middles[(counts > 0).argmax() :]  # no curve before the first value
    return middles, np.interp(middles, filled, sums[counts > 0] / counts[counts > 0])


def timed(scalars: dict[str, Series], steps: np.ndarray, values: np.ndarray) -> list[list[float]]:
    """Rows of (step, seconds, value). TensorBoard keeps 32 bits, in which 0.95 is below a target of 0.95."""
    exact = [float(f"{value:.6g}") for value in values]
    return [list(row) for row in zip(rounded(steps), rounded(training_seconds(scalars, steps)), exact, strict=True)]


def read_run(folder: Path) -> Record:
    scalars, hyperparameters = read_events(folder)
    settings, summary = identify(folder, hyperparameters)
    if not (curve := scalars.get(TRAINING) or scalars.get("rollout/ep_rew_mean")):
        raise ValueError("it has no charts/episodic_return or rollout/ep_rew_mean")
    returns = curve[1]
    end = summary.get("global_step") or max(series[0][-1] for series in scalars.values())
    middles, means = stretches(curve, end)
    tags = {
        tag: timed(scalars, *(series[:2] if tag.startswith("eval/") else stretches(series, end)))
        for tag, series in scalars.items()
        if tag not in (TRAINING, EVALUATION)
    }

    evaluations = []
    if logged := scalars.get(EVALUATION) or scalars.get("eval/mean_reward"):
        at, values, _ = logged
        if at[0] == 0 and not summary:  # CleanRL numbers its final evaluation's episodes from 0
            at = np.array([end])
            values = values.mean(keepdims=True)
        evaluations = timed(scalars, at, values)
    inferred = {
        "global_step": int(end),
        "train_seconds": float(training_seconds(scalars, np.array([end]))[0]),
        "train_return": float(returns[-100:].mean() if TRAINING in scalars else returns[-1]),
        "eval_return": evaluations[-1][2] if evaluations else None,
    }
    kept = {name: value for name, value in summary.items() if name not in ("eval_returns", "run_dir")}
    seed = settings.pop("seed", None)
    return Record(
        folder.name, str(settings.pop("env_id", "unknown env")), str(settings.pop("exp_name", "dqn")),
        None if seed is None else int(seed), settings, rounded(middles), rounded(means),
        rounded(training_seconds(scalars, middles)), evaluations, inferred | kept, str(folder), tags,
    )  # fmt: skip


def run_folders(root: Path) -> Iterator[Path]:
    for name, folders, files in os.walk(root):
        folders.sort()
        if any("tfevents" in file or file in ("job.json", "summary.json") for file in files):
            yield Path(name)


def read_results(path: Path) -> list[Record]:
    contents = read_object(path, RESULTS_VERSION)
    if "runs" not in contents:
        raise ValueError("it is neither a run folder nor a file from `report --save`")
    return [Record(**run | {"settings": contents["settings"][run["settings"]]}) for run in contents["runs"]]


def save_results(path: Path, records: list[Record], hardware: str, tags: Iterable[str] = ()) -> None:
    """One line for each run, and each set of settings once. Only `tags` and --log-info's tags join the returns."""
    kept = {*tags, *(tag for record in records for tag in record.tags if tag.startswith(("eval/", "info/")))}
    records = [replace(run, tags={tag: rows for tag, rows in run.tags.items() if tag in kept}) for run in records]
    settings = list(dict.fromkeys(json.dumps(record.settings) for record in records))
    runs = [
        json.dumps(asdict(record) | {"settings": settings.index(json.dumps(record.settings))}, separators=(",", ":"))
        for record in records
    ]
    settings_text = ",\n".join(settings)
    runs_text = ",\n".join(runs)
    write_text(path, f'{{"format_version": {RESULTS_VERSION}, "hardware": {json.dumps(hardware)},\n'
                     f'"settings": [\n{settings_text}],\n"runs": [\n{runs_text}]}}\n')  # fmt: skip


def read_records(paths: Iterable[Path]) -> tuple[list[Record], list[str]]:
    """The runs at or below these paths, and one line for each that could not be read."""
    records = []
    problems = []
    seen = set()
    for path in paths:
        sources = [path] if path.is_file() else list(run_folders(path))
        if not sources:
            problems.append(f"{path}: {'no run is in it' if path.exists() else 'there is no such folder'}")
        for source in sources:
            if source.resolve() in seen:
                continue
            seen.add(source.resolve())
            try:
                records += read_results(source) if source.is_file() else [read_run(source)]
            except Exception as error:  # other tools' files fail in many ways, and one must not lose the rest
                problems.append(f"{source}: {error}")
    return records, problems
