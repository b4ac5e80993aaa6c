"""When to give up on a trial: in the middle of its first seed, or after any of its seeds."""

import inspect
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from dqn_vec_extras._common.programs import load_script
from dqn_vec_extras.tune.scores import scores_in
from dqn_vec_extras.tune.trials import Search, Trial
from dqn_vec_runtime import plain_errors

GRACE = 1 / 3  # of a run, in which it is never stopped
LEAST_RIVALS = 2


def bars(search: Search, frequency: int, total: int) -> list[tuple[int, float]]:
    """For each periodic evaluation, its step and the lower quartile of the complete trials' runs at that step."""
    complete = search.having("complete")
    if len(complete) < LEAST_RIVALS:
        return []
    curves = [curve for trial in complete for curve in trial.curves]
    evaluations = zip(range(frequency, total, frequency), zip(*curves, strict=False), strict=False)
    return [(step, float(np.percentile(scores, 25))) for step, scores in evaluations if step >= GRACE * total]


def deserves_another_seed(search: Search, trial: Trial) -> bool:
    """Whether it is in the better half of the trials that got as far, or as good as the best of them."""
    seeds = len(trial.curves)
    rivals = [other.score(seeds) for other in search.trials
              if other is not trial and len(other.curves) >= seeds and not other.cut_short]  # fmt: skip
    if len(rivals) < LEAST_RIVALS or not search.having("complete"):  # a search must end with a complete trial
        return True
    return bool(trial.score() > np.median(rivals) or trial.score() >= max(rivals))


def main(argv: list[str]) -> None:
    """SCORE BARS SCRIPT FLAG...: a run that ends once none of its scores has met the bar that is due.

    The bars are fixed when the run starts, so on Ray it needs no link to the search.
    """
    kind = argv[0]
    limits = json.loads(argv[1])
    script = load_script(argv[2])
    flags = argv[3:]
    is_resumed = flags[0] == "--resume"
    run_dir = Path(flags[1] if is_resumed else flags[flags.index("--run-dir") + 1])
    seen = dict(scores_in(run_dir, kind)) if is_resumed else {}

    def falls_short(step: int, result: dict[str, Any]) -> bool:
        if kind == "eval":
            seen[step] = result["eval_return"]
        else:
            seen.update(scores_in(run_dir, kind))
        # A killed run may have logged past its checkpoint.
        best = max((score for at, score in seen.items() if 0 < at <= step), default=math.inf)
        return best < next((bar for due, bar in reversed(limits) if due <= step), -math.inf)

    if hasattr(script, "train") and "on_evaluation" in inspect.signature(script.train).parameters:
        with plain_errors():
            script.train(script.parse_args(flags, script.Args), on_evaluation=falls_short)
    else:
        script.main(flags)
