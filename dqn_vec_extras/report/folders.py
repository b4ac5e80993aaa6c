"""A run's settings and summary, as far as the tool that wrote its folder recorded them."""

import itertools
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from dqn_vec_extras.report.monitors import monitored_env
from dqn_vec_runtime.public.runs import differences, identities_of_run, leaves, list_checkpoints, read_record
from dqn_vec_runtime.public.settings import INCIDENTAL
from dqn_vec_runtime.public.system import FORMAT_VERSION, short_digest


class Description(NamedTuple):
    settings: dict[str, Any]
    summary: dict[str, Any] | None  # empty if it is damaged
    is_ours: bool  # or a peer's that ran behind our flags


def read_object(path: Path, newest: int = 1) -> dict[str, Any]:
    contents = json.loads(path.read_bytes())
    if not isinstance(contents, dict):
        raise ValueError(f"{path.name} is not a JSON object")
    if (version := contents.pop("format_version", 1)) not in range(1, newest + 1):
        raise ValueError(f"{path.name} has format_version {version!r}; this release reads up to {newest}")
    return contents


def is_a_file_of_ours(path: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return "format_version" in json.loads(path.read_bytes())
    return False


def read_summary(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    return read_object(path, FORMAT_VERSION) if is_a_file_of_ours(path) else {}


def used_masks(folder: Path) -> bool:
    """Whether its replay has room for them. The file is mapped, and so only its index is read."""
    for path in reversed(list_checkpoints(folder)):
        with suppress(Exception):  # damage shows as almost any kind
            saved = leaves(torch.load(path, map_location="cpu", weights_only=True, mmap=True))
            return any("masks" in str(name) and torch.is_tensor(value) and value.shape[-1] > 0 for name, value in saved)
    return False


def changes_in(history: list[dict[str, Any]]) -> dict[str, str]:
    """A run that was resumed with other settings is no seed of those that it ended with."""
    changes = [
        f"{name}:{before['settings'][name]}@{after['from_step']}"
        for before, after in itertools.pairwise(history)
        for name in differences(before["settings"], after["settings"])
        if name not in INCIDENTAL
    ]
    return {"changed_from": ",".join(changes)} if changes else {}


def settings_by_sitting(folder: Path) -> list[dict[str, Any]]:
    return [stage["settings"] for stage in read_record(folder).get("history", [])]


def made_from(folder: Path) -> dict[str, str]:
    """The run's identity as two settings. One that an earlier release's run does not know is left out."""
    stages = read_record(folder).get("history", [])
    identities = identities_of_run(folder)
    found = {}
    for setting, is_data in [("code", False), ("data", True)]:
        digests: list[list[str]] = []
        for stage, identity in zip(stages, identities, strict=True):
            of_kind = [digest for name, digest in identity.items() if (name in stage.get("data", ())) == is_data]
            if (own := sorted(filter(None, of_kind))) not in digests and ("data" in stage or not is_data):
                digests.append(own)
        if digests:
            found[setting] = short_digest(json.dumps(digests))[:6] if any(digests) else ""
    return found


def own_settings(folder: Path) -> dict[str, Any] | None:
    history = read_record(folder).get("history", [])
    # A sweep's run that failed at its start has only job.json.
    path = next(filter(is_a_file_of_ours, (folder / "config.json", folder / "job.json")), None)
    settings = read_object(path, FORMAT_VERSION) if path else {}
    if history:  # which outranks an edited config, though not on where the env's files have moved
        recorded = history[-1]["settings"]
        settings = recorded | settings | {name: recorded[name] for name in differences(settings, recorded)}
    if not settings:
        return None
    stamp = folder / "user_code.txt"  # left by a sweep
    settings |= made_from(folder)
    return settings | changes_in(history) | ({"user_code": stamp.read_text()} if stamp.exists() else {})


def identify(folder: Path, hyperparameters: str) -> Description:
    if settings := own_settings(folder):
        summary = read_summary(folder / "summary.json")
        if summary and settings.get("action_masks", False) is None and "used_masks" not in summary:
            summary["used_masks"] = used_masks(folder)
        return Description(settings, summary, True)
    if is_a_file_of_ours(folder / "summary.json"):
        raise ValueError("its config.json is missing or damaged")
    if table := dict(re.findall(r"^\|(\w+)\|(.*)\|$", hyperparameters, re.MULTILINE)):  # CleanRL
        table.pop("param", None)
        return Description(table | {"exp_name": f"CleanRL {table.get('exp_name', '')}".strip()}, None, False)
    # SB3 writes LOG_FOLDER/NAME_1, NAME_2, ... and no settings. The RL Zoo names LOG_FOLDER after the env.
    folder = folder.resolve()
    env_id = folder.parent.name
    name = re.sub(r"_\d+$", "", folder.name)
    if (monitored := monitored_env(folder)) and monitored == name:  # the Zoo's own folders are ALGORITHM/ENV_1
        name = env_id
    return Description({"env_id": monitored or env_id, "exp_name": f"SB3 {name}"}, None, False)
