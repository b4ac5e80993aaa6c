"""Optuna's choice of the next trial."""

import warnings
from typing import Any

from dqn_vec_extras._common.options import require
from dqn_vec_extras.tune.space import Params, Range, Space
from dqn_vec_extras.tune.trials import Trial, was_killed

RANDOM_TRIALS = 6


def as_optuna_trial(trial: Trial, distributions: dict[str, Any]) -> Any:
    """Optuna ranks pruned trials by how far they got, then by their last value, and those with none last.

    It would ignore failed trials, and so keep trying their settings; here they count as pruned at once,
    unless they were killed.
    """
    optuna = require("optuna", "tune")
    states = optuna.trial.TrialState
    outcome: dict[str, Any] = {"state": states.RUNNING if trial.state == "unfinished" else states.PRUNED}
    if trial.state == "complete":
        outcome = {"state": states.COMPLETE, "value": trial.score()}
    elif trial.state == "failed" and was_killed(trial.failure):
        outcome = {"state": states.FAIL}
    elif trial.state == "pruned":
        outcome["intermediate_values"] = {sum(map(len, trial.curves)): trial.score()}
    return optuna.trial.create_trial(params=trial.params, distributions=distributions, **outcome)


def suggest(space: Space, trials: list[Trial], seed: int, given: Params) -> Params:
    """A trial that has the `given` values. The study is rebuilt each time, so only our own record must be kept."""
    optuna = require("optuna", "tune")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = {name: axis.distribution() for name, axis in space.items()}
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=RANDOM_TRIALS, multivariate=True, constant_liar=True, seed=seed
        )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.add_trials(as_optuna_trial(trial, distributions) for trial in trials if trial.params)
    if given:
        study.enqueue_trial(given)
    drawn = study.ask(distributions).params
    return {name: axis.tidy(drawn[name]) if isinstance(axis, Range) else drawn[name] for name, axis in space.items()}
