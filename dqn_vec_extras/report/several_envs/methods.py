"""Which runs are of one env, and which rows of different envs are one method."""

import json
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from dqn_vec_extras.report.groups import Groups, label_of, listed, rows_of, varied_names, what_it_learns_by
from dqn_vec_extras.report.records import Record
from dqn_vec_runtime import UserError
from dqn_vec_runtime.public.settings import laid_over

# It is no surprise that these differ between envs.
FOLLOW_THE_ENV = {"env_kwargs", "wrappers", "eval_env_kwargs", "eval_wrappers", "user_code", "action_masks",
                  "eval_max_steps", "clip_rewards", "code", "data", "eval_whole_batch"}  # fmt: skip


def named_by_keys(run: Record, keys: tuple[str, ...]) -> Record:
    kwargs = run.settings.get("env_kwargs") or {}
    words = [f"{key}={kwargs[key]}" for key in keys if key in kwargs]
    return replace(run, env_id=" ".join([run.env_id, *words]))


def choose_envs(records: list[Record], keys: tuple[str, ...], wanted: tuple[str, ...]) -> list[Record]:
    """--env-keys and --envs."""
    for key in keys:
        if not any(key in (run.settings.get("env_kwargs") or {}) for run in records):
            raise UserError(f"--env-keys {key}: no run has this key in its --env-kwargs")
    records = [named_by_keys(run, keys) for run in records]
    known = list(dict.fromkeys(run.env_id for run in records))
    if unknown := [env_id for env_id in wanted if env_id not in known]:
        raise UserError(f"--envs {unknown[0]}: no run is of it; they are of {listed(known)}")
    return [run for run in records if not wanted or run.env_id in wanted]


def settings_by_label(labelled: dict[str, list[Record]], method: str) -> dict[str, dict[str, Any]]:
    """Of one env's rows that have this --exp-name."""
    rows = {label: runs for label, runs in labelled.items() if runs[0].method == method}
    namesakes = [run for runs in rows.values() for run in runs]
    return {label: what_it_learns_by(runs[0], namesakes) for label, runs in rows.items()}


def with_shared_labels(groups: Groups) -> Groups:
    """Where one env has `dqn n_step=1` and `dqn n_step=3`, another env's only row is named for the one that it is."""
    longer: dict[tuple[str, str], str] = {}  # by env and label
    for method in {runs[0].method for _, _, runs in rows_of(groups)}:
        settings = {env_id: settings_by_label(labelled, method) for env_id, labelled in groups.items()}
        varied = sorted({name for rows in settings.values() for name in varied_names(list(rows.values()))})
        for env_id, rows in settings.items():
            longer |= {(env_id, label): label_of(method, its, varied) for label, its in rows.items()}
    envs_with = Counter(longer.values())
    shared = {row: label for row, label in longer.items() if envs_with[label] > 1}
    return {
        env_id: {shared.get((env_id, label), label): runs for label, runs in labelled.items()}
        for env_id, labelled in groups.items()
    }


def by_method(groups: Groups) -> dict[str, dict[str, list[Record]]]:
    """Rows with the same label are one method. Its runs, by env."""
    methods: dict[str, dict[str, list[Record]]] = defaultdict(dict)
    for env_id, label, runs in rows_of(groups):
        methods[label][env_id] = runs
    return methods


def settings_that_differ(runs: dict[str, list[Record]]) -> list[str]:
    """Between one method's envs."""
    rows = [what_it_learns_by(seeds[0], seeds) for seeds in runs.values()]
    return [name for name in varied_names(rows) if name.partition(".")[0] not in FOLLOW_THE_ENV]


def evaluated_on_several_envs(runs: list[Record]) -> bool:
    kwargs = [laid_over(run.settings.get("env_kwargs", {}), run.settings.get("eval_env_kwargs", {})) for run in runs]
    return len({json.dumps(given, sort_keys=True) for given in kwargs}) > 1
