"""What a search maximises: the evaluation's return, or for a task that never ends, the training reward per step."""

from pathlib import Path
from typing import Literal

import numpy as np

from dqn_vec_extras.report.records import EVALUATION, read_events
from dqn_vec_extras.report.states import REWARD
from dqn_vec_runtime.public.runs import RECENT_LOGS

Score = Literal["eval", "reward_per_step"]
SUMMARY_KEYS = {"eval": "eval_return", "reward_per_step": "reward_per_step"}
TITLES = {"eval": "Evaluation return", "reward_per_step": "Training reward per step"}


def scores_in(run_dir: Path, score: str = "eval") -> list[tuple[float, float]]:
    """The step and the score at each evaluation that the run logged after it began to train."""
    scalars, _ = read_events(run_dir)
    nothing = np.empty((3, 0))
    steps, returns, _ = scalars.get(EVALUATION, nothing)
    evaluations = [(float(step), float(value)) for step, value in zip(steps, returns, strict=True) if step > 0]
    if score == "eval":
        return evaluations
    logged_at, rewards, _ = scalars.get(REWARD, nothing)
    recent = {step: rewards[logged_at <= step][-RECENT_LOGS:] for step, _ in evaluations}  # as in the summary
    return [(step, float(values.mean())) for step, values in recent.items() if len(values)]
