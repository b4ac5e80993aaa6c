"""Which runs are seeds of one experiment."""

import json
from collections import defaultdict
from typing import Any

from dqn_vec_extras.reporting.records import Record

ENOUGH_SEEDS = 5
# Runs that differ only in these learn the same thing, so they are seeds of one experiment.
INCIDENTAL = {
    "log_frequency", "eval_frequency", "checkpoint_frequency", "keep_checkpoints", "save_model", "capture_video",
    "track", "wandb_project_name", "wandb_entity", "upload_model", "hf_entity", "stop_at",
}  # fmt: skip
Groups = dict[str, dict[str, list[Record]]]  # by env, then by label


def group(records: list[Record]) -> Groups:
    """Seeds of the same settings together. A label names the settings that set a group apart from its namesakes."""
    families: dict[tuple[str, str], dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        settings = {name: value for name, value in record.settings.items() if name not in INCIDENTAL}
        families[record.env_id, record.method][json.dumps(settings, sort_keys=True)].append(record)
    groups: Groups = defaultdict(dict)
    for (env_id, method), family in sorted(families.items()):
        members = [(json.loads(key), runs) for key, runs in family.items()]
        names = sorted({name for settings, _ in members for name in settings})
        varied = [name for name in names if len({str(settings.get(name)) for settings, _ in members}) > 1]
        members.sort(key=lambda member: [(len(text := str(member[0].get(name))), text) for name in varied])
        for settings, runs in members:
            groups[env_id][" ".join([method, *(f"{name}={settings.get(name)}" for name in varied)])] = runs
    return groups


def check_seeds(groups: Groups) -> list[str]:
    """Count each seed once, since a repeat would narrow the interval. Returns the warnings."""
    warnings = []
    for env_id, labelled in groups.items():
        for label, runs in labelled.items():
            distinct = {index if run.seed is None else f"seed {run.seed}": run for index, run in enumerate(runs)}
            for run in runs:
                if not any(run is kept for kept in distinct.values()):
                    warnings.append(f"{run.name} repeats seed {run.seed} of {label} and is left out")
            runs[:] = distinct.values()
            if len(runs) < ENOUGH_SEEDS:
                warnings.append(f"{env_id}, {label}: {len(runs)} seeds are too few for a trustworthy interval; "
                                f"use at least {ENOUGH_SEEDS}")  # fmt: skip
    return warnings


def column(runs: list[Record], name: str) -> list[Any]:
    return [run.summary.get(name) for run in runs]
