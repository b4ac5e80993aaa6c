"""Which runs are seeds of one experiment."""

import json
import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from dqn_vec_extras._common.text import shortened
from dqn_vec_extras.report.left_to_the_env import what_none_came_to
from dqn_vec_extras.report.records import Record
from dqn_vec_extras.report.states import State
from dqn_vec_runtime import UserError
from dqn_vec_runtime.public.runs import has_own_batch, with_earlier_behaviour
from dqn_vec_runtime.public.settings import ENV_KWARGS

ENOUGH_SEEDS = 5
ROWS_TO_NAME = 4  # in warnings of their own
# Runs that differ only in these learn the same thing, so they are seeds of one experiment.
INCIDENTAL = {
    "log_frequency", "eval_frequency", "checkpoint_frequency", "keep_checkpoints", "save_model", "capture_video",
    "track", "wandb_project_name", "wandb_entity", "upload_model", "hf_entity", "stop_at", "save_best", "log_info",
    "inexact_resume", "fast_path",
}  # fmt: skip
# Runs of earlier releases lack these settings, and ran as with these values.
ADDED_LATER = {
    "wrappers": [], "action_masks": False, "conv_channels": [], "stop_return": None, "init_from": None,
    "action_gap": 0.0, "huber_delta": 1.0, "exploration_hold": 1, "reward_scale": 1.0, "eval_env_kwargs": {},
    "eval_wrappers": None, "portable": False, "random_shift": 0, "normalize_rewards": False, "short_holds": False,
}  # fmt: skip
PARTS_ADDED_LATER = {  # likewise, for the recipes that are made from parts
    "atari": False, "callbacks": [], "multi_input": False, "image_channels": [32, 64, 64], "image_features": 256,
    "vector_features": 64, "pad_edges": True, "encoder": None, "network": None, "recurrent": False, "memory_size": 64,
    "window": 32, "burn_in": 8, "dueling": False, "quantile": False, "num_quantiles": 32, "noisy": False,
    "noise_scale": 0.5, "branching": False, "prioritized": False, "priority_alpha": 0.5, "priority_beta": 0.4,
    "hindsight": False, "hindsight_share": 0.8, "munchausen": False, "munchausen_alpha": 0.9,
    "munchausen_temperature": 0.03, "categorical": False, "num_atoms": 51, "min_value": -100.0, "max_value": 100.0,
    "conv_norm": False, "final_n_step": None, "final_gamma": None, "schedule_steps": 10_000, "reset_at": [],
    "reset_keep": 0.5, "average_target": False, "average_rate": 0.01, "weight_decay": 0.0, "adam_epsilon": 1e-8,
    "hold_share": 1.0,
}  # fmt: skip
Groups = dict[str, dict[str, list[Record]]]  # by env, then by label


def sort_key(value: Any) -> list[tuple[str, float]]:
    """Numbers sort as numbers, also inside a list or a name, and when they are text, as CleanRL's are."""
    with suppress(TypeError, ValueError):
        return [("", float(value))]
    parts = re.findall(r"(\D*)(\d+(?:\.\d+)?)?", str(value))
    return [(text, float(number or 0)) for text, number in parts]


def what_it_learns_by(record: Record, namesakes: list[Record]) -> dict[str, Any]:
    settings = ADDED_LATER | with_earlier_behaviour(record.settings) | what_none_came_to(record, namesakes)
    for run in namesakes:
        if run.method == record.method:
            settings = {name: PARTS_ADDED_LATER[name] for name in PARTS_ADDED_LATER.keys() & run.settings} | settings
    if not has_own_batch(settings | {"env_id": record.env_id}):
        settings["eval_whole_batch"] = True
    if "frame_size" in record.settings:
        settings.setdefault("pad_edges", True)
    for name in ("code", "data"):  # a run that did not record it joins the others, if they all have the same
        known = {run.settings[name] for run in namesakes if name in run.settings}
        settings.setdefault(name, known.pop() if len(known) == 1 else None)
    flat = {name: value for name, value in settings.items() if name not in (*INCIDENTAL, *ENV_KWARGS)}
    for name in ENV_KWARGS:  # so that a label has only the keys that differ
        given = settings.get(name) or {}
        flat |= {f"{name}.{key}": value for key, value in given.items()} if isinstance(given, dict) else {name: given}
    return flat


def varied_names(rows: list[dict[str, Any]]) -> list[str]:
    """Of the settings that tell these rows apart."""
    names = sorted({name for settings in rows for name in settings})
    varied = [name for name in names if len({str(settings.get(name)) for settings in rows}) > 1]
    for digest in ("user_code", "data", "code"):
        others = [name for name in varied if name != digest]
        if len({tuple(str(settings.get(name)) for name in others) for settings in rows}) == len(rows):
            varied = others  # it says nothing that they do not
    return varied


def label_of(method: str, settings: dict[str, Any], names: list[str]) -> str:
    return " ".join([method, *(f"{name}={settings.get(name)}" for name in names)])


def group(records: list[Record]) -> Groups:
    """Seeds of the same settings together. A label names the settings that set a group apart from its namesakes."""
    families: dict[tuple[str, str], dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    namesakes = defaultdict(list)
    for record in records:
        namesakes[record.env_id, record.method].append(record)
    keys: dict[tuple[str, str, str], str] = {}  # worked out once for all seeds
    for record in records:
        name = record.env_id, record.method
        if (stored := (*name, json.dumps(record.settings))) not in keys:
            keys[stored] = json.dumps(what_it_learns_by(record, namesakes[name]), sort_keys=True)
        families[name][keys[stored]].append(record)
    groups: Groups = defaultdict(dict)
    for (env_id, method), family in sorted(families.items(), key=lambda item: list(map(sort_key, item[0]))):
        members = [(json.loads(key), runs) for key, runs in family.items()]
        varied = varied_names([settings for settings, _ in members])
        members.sort(key=lambda member: [sort_key(member[0].get(name)) for name in varied])
        for settings, runs in members:
            groups[env_id][label_of(method, settings, varied)] = runs
    return groups


def check_seeds(groups: Groups) -> list[str]:
    """Count each seed once, since a repeat would narrow the interval. Returns the warnings."""
    warnings = []
    for labelled in groups.values():
        for label, runs in labelled.items():
            best_last = sorted(runs, key=lambda run: -get_args(State).index(run.state))
            distinct = {index if run.seed is None else f"seed {run.seed}": run for index, run in enumerate(best_last)}
            for run in runs:
                if not any(run is kept for kept in distinct.values()):
                    warnings.append(f"{run.folder or run.name} repeats seed {run.seed} of {label} and is left out")
            runs[:] = sorted(distinct.values(), key=lambda run: run.seed or 0)
    return warnings + too_few_seeds(groups)


def too_few_seeds(groups: Groups) -> list[str]:
    advice = f"too few for a trustworthy interval; use at least {ENOUGH_SEEDS}"
    rows = [(env_id, label, len(runs)) for env_id, label, runs in rows_of(groups) if len(runs) < ENOUGH_SEEDS]
    if len(rows) > ROWS_TO_NAME:
        return [f"the seeds of {len(rows)} rows are {advice}"]
    return [f"{env_id}, {label}: {seeds} seeds are {advice}" for env_id, label, seeds in rows]


def listed(labels: list[str]) -> str:
    return shortened(", ".join(repr(shortened(label)) for label in labels), 1000)


def find_rows(groups: Groups, selector: str, option: str) -> dict[str, str]:
    """For each env that has it, the label of the row that a label, some of its words or a folder picks out."""

    def fits(label: str, runs: list[Record]) -> bool:
        inside = (Path(run.folder or run.name).resolve().is_relative_to(Path(selector).resolve()) for run in runs)
        return set(selector.split()) <= set(label.split()) or all(inside)

    found = {}
    for env_id, labelled in groups.items():
        labels = [selector] if selector in labelled else [label for label in labelled if fits(label, labelled[label])]
        if len(labels) > 1:
            raise UserError(f"{option} {selector!r} fits several rows of {env_id}: {listed(labels)}")
        if labels:
            found[env_id] = labels[0]
    if not found:
        known = dict.fromkeys(label for labelled in groups.values() for label in labelled)
        raise UserError(f"{option} {selector!r} fits no row; the rows are {listed(list(known))}")
    return found


def relabel(groups: Groups, names: dict[str, str]) -> Groups:
    """Give the row that each key picks out its new name. Named rows come first, in the order given."""
    renamed: Groups = {env_id: {} for env_id in groups}
    unnamed = {env_id: dict(labelled) for env_id, labelled in groups.items()}
    for selector, name in names.items():
        for env_id, label in find_rows(groups, selector, "--labels").items():
            if label not in unnamed[env_id]:
                raise UserError(f"--labels names the row {label!r} twice")
            runs = unnamed[env_id].pop(label)
            if name in renamed[env_id] or name in unnamed[env_id]:
                raise UserError(f"--labels would give two rows of {env_id} the name {name!r}")
            renamed[env_id][name] = runs
    return {env_id: renamed[env_id] | unnamed[env_id] for env_id in groups}


def rows_of(groups: Groups) -> list[tuple[str, str, list[Record]]]:
    return [(env_id, label, runs) for env_id, labelled in groups.items() for label, runs in labelled.items()]


def count_seeds(runs: list[Record]) -> str:
    """Such as `8, 3 failed`."""
    states = Counter(run.state for run in runs if run.state != "finished")
    return ", ".join([str(len(runs)), *(f"{count} {state}" for state, count in sorted(states.items()))])


def column(runs: list[Record], name: str) -> list[Any]:
    return [run.summary.get(name) for run in runs]
