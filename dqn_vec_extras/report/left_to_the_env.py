"""What a setting of None came to, so that it shares a row with a stored value only where the two did the same."""

from typing import Any

from dqn_vec_extras._common.earlier_defaults import earlier_defaults
from dqn_vec_extras.report.records import Record
from dqn_vec_runtime.public.envs import ale_settings


def on_the_same_env(record: Record, family: list[Record]) -> list[Record]:
    def env_of(run: Record) -> tuple[Any, Any]:
        return run.settings.get("env_kwargs"), run.settings.get("wrappers") or []

    return [run for run in family if env_of(run) == env_of(record)]


def were_capped(runs: list[Record]) -> bool:
    return any(run.summary.get("eval_capped") for run in runs)


def what_none_came_to(record: Record, family: list[Record]) -> dict[str, Any]:
    """`family` has the runs of its env's id and its name. They tell what a run that failed cannot."""
    left = {name for name, value in record.settings.items() if value is None}
    if not left & earlier_defaults(record.settings).keys():
        return {}
    kin = on_the_same_env(record, family)
    values: dict[str, Any] = {}
    if "action_masks" in left:
        values["action_masks"] = any(run.summary.get("used_masks") or run.settings.get("action_masks") for run in kin)
    if "clip_rewards" in left and ale_settings(record.env_id) is not None:
        values["clip_rewards"] = True
    if "eval_max_steps" in left:
        cap = earlier_defaults(record.settings)["eval_max_steps"]
        with_cap, without = ([run for run in kin if run.settings.get("eval_max_steps") == it] for it in (cap, None))
        is_known = any(run.settings.get("eval_max_steps") == cap for run in family)
        if is_known and (were_capped(without) or not were_capped(with_cap)):
            values["eval_max_steps"] = cap
    return values
