"""How a run ended, and how much of its logs is left."""

import struct
from pathlib import Path
from typing import Any, Literal

import numpy as np

# An incomplete run reached its end, but its logs or its summary are damaged. In order of preference for a seed.
State = Literal["finished", "incomplete", "failed", "unfinished"]
Series = tuple[np.ndarray, np.ndarray, np.ndarray]  # steps, values, wall times
TRAINING = "charts/episodic_return"
REWARD = "charts/reward_per_step"
HEADER_BYTES, CHECKSUM_BYTES = 12, 4  # before and after each event in a TensorBoard file


def last_step(scalars: dict[str, Series]) -> float:
    return max((steps[-1] for steps, _, _ in scalars.values()), default=0)


def has_failed(folder: Path, scalars: dict[str, Series]) -> bool:
    """Of a run with no summary: whether it diverged or raised, and was not just stopped."""
    if not all(np.isfinite(series[1][-1]) for tag, series in scalars.items() if tag.startswith("losses/")):
        return True
    log = folder / "log.txt"
    lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
    return bool(lines) and any(word in lines[-1].partition(":")[0].lower() for word in ("error", "exception"))


def first_silence(scalars: dict[str, Series], stages: list[dict[str, Any]]) -> float | None:
    """The step after which a log that --log-frequency called for is missing."""
    frequencies = [settings.get("log_frequency", 0) for settings in stages]
    if not all(frequencies) or REWARD not in scalars:
        return None
    steps = np.unique(np.concatenate([[0], *(steps for steps, _, _ in scalars.values())]))
    silent = np.diff(steps) > max(frequencies) + stages[-1].get("num_envs", 1)
    return float(steps[silent.argmax()]) if silent.any() else None


def first_gap(scalars: dict[str, Series], summary: dict[str, Any], stages: list[dict[str, Any]]) -> float | None:
    """Of a finished run of ours, which logged its last step: the step after which logs are lost.

    `stages` has the settings of each of its sittings.
    """
    if last_step(scalars) < summary.get("global_step", 0):
        return last_step(scalars)
    # Batched envs log the mean of many episodes as one event, so a count of the events shows nothing.
    if stages[-1].get("vector_env") in ("native", "envpool") or summary.get("episodes") == 0:
        return first_silence(scalars, stages)
    episodes = scalars[TRAINING][0] if TRAINING in scalars else np.empty(0)
    if len(episodes) >= summary.get("episodes", 0):
        return None
    steps = np.array([0, *episodes, last_step(scalars)])  # the file of an earlier sitting is damaged
    return float(steps[np.diff(steps).argmax()])


def ends_in_mid_event(path: Path) -> bool:
    size = path.stat().st_size
    place = 0
    with open(path, "rb") as file:
        while place + HEADER_BYTES <= size:
            file.seek(place)
            place += HEADER_BYTES + struct.unpack("<Q", file.read(8))[0] + CHECKSUM_BYTES
    return place != size


def state_of_a_peer(folder: Path, settings: dict[str, Any], scalars: dict[str, Series]) -> State:
    """CleanRL and SB3 write no summary, so only the events can tell."""
    if any(map(ends_in_mid_event, folder.glob("*tfevents*"))):
        return "incomplete"
    return "unfinished" if last_step(scalars) < 0.9 * float(settings.get("total_timesteps", 0)) else "finished"
