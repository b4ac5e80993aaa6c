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

from dqn_vec_extras._common.writing import write_text
from dqn_vec_extras.report.folders import identify, read_object, settings_by_sitting
from dqn_vec_extras.report.monitors import read_monitors
from dqn_vec_extras.report.states import (
    REWARD,
    TRAINING,
    Series,
    State,
    first_gap,
    has_failed,
    last_step,
    state_of_a_peer,
)
from dqn_vec_runtime.public.settings import masked, public_text_of, published, text_in

RESULTS_VERSION = 3  # 2 added each run's folder and tags, and 3 its state
CURVE_POINTS = 40
EVALUATION = "eval/episodic_return"
ALWAYS_SAVED = ("eval/", "info/", "held_out/")  # the tags that begin so

NUMBERED = "<not-saved:text-"
HIDDEN_TEXTS: dict[tuple[str, Path | None], int] = {}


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
    state: State = "finished"

    @property
    def never_ended(self) -> bool:
        """Whether it earned rewards and finished no episode, so that only its reward per step tells how it did."""
        return not self.returns and (REWARD in self.tags or self.summary.get("reward_per_step") is not None)

    def curve(self, tag: str) -> np.ndarray:
        """Rows of (step, seconds, value); none if the run did not log this tag."""
        if tag == TRAINING:
            return np.column_stack([self.steps, self.seconds, self.returns])
        return np.array(self.evaluations if tag == EVALUATION else self.tags.get(tag, []), float).reshape(-1, 3)

    def first_to_reach(self, target: float) -> tuple[float, float]:
        """The step and the training time of the first evaluation at or above `target`.

        Both are infinite if there is none, and NaN if it may be in logs that are lost.
        """
        reached = ((step, seconds) for step, seconds, score in self.evaluations if score >= target)
        return next(reached, (np.nan, np.nan) if self.state == "incomplete" else (np.inf, np.inf))

    def has_reached(self, target: float) -> bool:
        """As far as is known. The summary outlives damaged logs."""
        scores = (self.summary.get(name) for name in ("eval_return", "best_validation_return", "stopped_return"))
        by_summary = self.state == "incomplete" and any(score is not None and score >= target for score in scores)
        return by_summary or self.first_to_reach(target)[0] < np.inf


def read_all_events(folder: Path) -> tuple[dict[str, Series], str]:
    """Every scalar of a TensorBoard folder, without what a resumed run replaced, and the hyperparameters' text."""
    logging.getLogger("tensorboard").setLevel(logging.ERROR)
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    scalars = {}
    for tag in events.Tags()["scalars"]:
        rows = np.array([(event.step, event.value, event.wall_time) for event in events.Scalars(tag)]).reshape(-1, 3)
        if len(rows):
            steps, values, times = rows[rows[:, 0].argsort(kind="stable")].T
            scalars[tag] = steps, values, times
    text = ""
    with suppress(KeyError, IndexError):
        text = events.Tensors("hyperparameters/text_summary")[0].tensor_proto.string_val[0].decode()
    return scalars, text


def finite(scalars: dict[str, Series], until: float = np.inf) -> dict[str, Series]:
    kept = {}
    for tag, (steps, values, times) in scalars.items():
        if (usable := np.isfinite(values) & (steps <= until)).any():
            kept[tag] = steps[usable], values[usable], times[usable]
    return kept


def read_events(folder: Path) -> tuple[dict[str, Series], str]:
    """`read_all_events`, without the values that are not finite."""
    scalars, text = read_all_events(folder)
    return finite(scalars), text


def training_seconds(scalars: dict[str, Series], steps: np.ndarray) -> np.ndarray:
    """Time at these steps. The logged speed is the better clock: it leaves out the pause before a resume."""
    if not scalars:
        return np.zeros(len(steps))
    if speed := scalars.get("charts/SPS") or scalars.get("time/fps"):
        known = speed[0]
        seconds = speed[0] / np.maximum(speed[1], 1e-9)
    else:
        known, _, times = max(scalars.values(), key=lambda series: len(series[0]))
        seconds = times - times[0]
    past_the_last = np.maximum(0, steps - known[-1]) * seconds[-1] / max(known[-1], 1)
    return np.interp(steps, [0, *known], [0, *seconds]) + past_the_last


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


def read_evaluations(scalars: dict[str, Series], end: float, is_ours: bool) -> list[list[float]]:
    if not (logged := scalars.get(EVALUATION) or scalars.get("eval/mean_reward")):
        return []
    at, values, _ = logged
    if at[0] == 0 and not is_ours:  # CleanRL numbers its final evaluation's episodes from 0
        return timed(scalars, np.array([end]), values.mean(keepdims=True))
    return timed(scalars, at, values)


def stand_in_for(text: str, origin: Path | None = None) -> str:
    """Runs that differ in hidden text are not seeds of one experiment, so each text gets a number."""
    return f"{NUMBERED}{HIDDEN_TEXTS.setdefault((text, origin), len(HIDDEN_TEXTS) + 1)}>"


def read_run(folder: Path, shows_text: bool = False, env_keys: Iterable[str] = ()) -> Record:
    """`env_keys` are keys of the env's arguments whose text the user has asked to see."""
    logged, hyperparameters = read_all_events(folder)
    logged = logged or read_monitors(folder)
    settings, summary, is_ours = identify(folder, hyperparameters)
    gap = first_gap(logged, summary, settings_by_sitting(folder) or [settings]) if summary else None
    scalars = finite(logged, np.inf if gap is None else gap)
    curve = scalars.get(TRAINING) or scalars.get("rollout/ep_rew_mean")
    state: State
    if not is_ours:
        if not curve:
            raise ValueError("it has no charts/episodic_return or rollout/ep_rew_mean")
        state = state_of_a_peer(folder, settings, scalars)
    elif summary is None:
        state = "failed" if has_failed(folder, logged) else "unfinished"
    elif not np.isfinite(summary.get("eval_return") or 0):
        state = "failed"
    else:
        state = "finished" if summary and gap is None else "incomplete"

    summary = summary or {}
    end = summary["global_step"] if state == "finished" and "global_step" in summary else last_step(scalars)
    middles, means = stretches(curve, end) if curve else (np.empty(0), np.empty(0))
    tags = {
        tag: timed(scalars, *(series[:2] if tag.startswith("eval/") else stretches(series, end)))
        for tag, series in scalars.items()
        if tag not in (TRAINING, EVALUATION)
    }
    evaluations = read_evaluations(scalars, end, is_ours)
    figures: dict[str, Any] = {
        "global_step": int(end),
        "train_seconds": float(training_seconds(scalars, np.array([end]))[0]),
        "train_return": None,
        "eval_return": None,
    }
    if state == "finished" and curve:  # where another run's logs end is not where it would have ended
        figures["train_return"] = float(curve[1][-100:].mean() if TRAINING in scalars else curve[1][-1])
        figures["eval_return"] = evaluations[-1][2] if evaluations else None
    if state != "failed":
        figures |= {name: value for name, value in summary.items() if name not in ("eval_returns", "run_dir")}
    asked_for = text_in([(settings.get("env_kwargs") or {}).get(key) for key in env_keys])
    public = public_text_of(settings, folder) | asked_for
    settings = masked(settings) if shows_text else published(settings, public, stand_in_for)
    seed = settings.pop("seed", None)
    return Record(
        folder.name, str(settings.pop("env_id", "unknown env")), str(settings.pop("exp_name", "dqn")),
        None if seed is None else int(seed), settings, rounded(middles), rounded(means),
        rounded(training_seconds(scalars, middles)), evaluations, figures, str(folder), tags, state,
    )  # fmt: skip


def run_folders(root: Path) -> Iterator[Path]:
    for name, folders, files in os.walk(root):
        folders.sort()
        if any(
            "tfevents" in file or file.endswith("monitor.csv") or file in ("job.json", "summary.json") for file in files
        ):
            yield Path(name)


def read_results(path: Path) -> list[Record]:
    contents = read_object(path, RESULTS_VERSION)
    if "runs" not in contents:
        raise ValueError("it is neither a run folder nor a file from `report --save`")
    settings = [masked(saved) for saved in contents["settings"]]  # versions 1 and 2 kept secrets
    # Its numbers for hidden text are its own, and mean nothing in another file.
    renumbered = re.sub(rf"{NUMBERED}\d+>", lambda old: stand_in_for(old[0], path.resolve()), json.dumps(settings))
    settings = json.loads(renumbered)
    return [Record(**run | {"settings": settings[run["settings"]]}) for run in contents["runs"]]


def save_results(path: Path, records: list[Record], hardware: str, tags: Iterable[str] = ()) -> None:
    """One line for each run, and each set of settings once. Of other curves than the returns, only some are kept."""
    kept = {*tags, *(tag for record in records for tag in record.tags if tag.startswith(ALWAYS_SAVED))}
    if any(record.never_ended for record in records):  # its reward per step stands in for them
        kept.add(REWARD)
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


def read_records(paths: Iterable[Path], env_keys: Iterable[str] = ()) -> tuple[list[Record], list[str]]:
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
                records += read_results(source) if source.is_file() else [read_run(source, env_keys=env_keys)]
            except Exception as error:  # other tools' files fail in many ways, and one must not lose the rest
                problems.append(f"{source}: {error}")
    return records, problems
