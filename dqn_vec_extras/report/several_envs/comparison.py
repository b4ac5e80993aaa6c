"""Which methods can be ranked, and all that is worked out about them."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dqn_vec_extras.report.groups import Groups, column, listed
from dqn_vec_extras.report.left_to_the_env import were_capped
from dqn_vec_extras.report.several_envs.aggregates import (
    Estimate,
    Scores,
    aggregates,
    probability_of_improvement,
    profile,
)
from dqn_vec_extras.report.several_envs.methods import by_method, evaluated_on_several_envs, settings_that_differ
from dqn_vec_extras.report.several_envs.scales import Runs, Scale, choose_scale, doubts_about
from dqn_vec_extras.report.several_envs.training_curves import Curves, has_its_own_evaluation_env, training_curves
from dqn_vec_runtime import UserError

THRESHOLDS = 201  # of a performance profile
PROFILE_LIMITS = (-1, 8)  # one game's score can be dozens of times a human's, and would squeeze all the others

FAULTS = {"failed": "failed", "unfinished": "has not finished", "incomplete": "is damaged", "finished": "has no score"}


@dataclass
class Comparison:
    """Only a method that has a score from every run, on every env, is ranked."""

    score: str  # its name in a summary
    unranked: dict[str, str]  # why each of the others is not
    returns: dict[str, Scores]  # of the ranked methods, as the envs gave them
    doubts: list[str] = field(default_factory=list)
    improvements: dict[tuple[str, str], Estimate] = field(default_factory=dict)
    # The rest needs a scale, and is empty without one.
    scale: Scale = Scale("", {})
    normalised: dict[str, Scores] = field(default_factory=dict)
    aggregates: dict[str, dict[str, Estimate]] = field(default_factory=dict)
    thresholds: np.ndarray = field(default_factory=lambda: np.empty(0))
    profiles: dict[str, Estimate] = field(default_factory=dict)
    curves: Curves | None = None


def why_not_ranked(runs: Runs, envs: list[str], score: str) -> str:
    """Empty if it is. Without its failed seeds or its missing envs, a method would be flattered."""
    reasons = []
    if lacking := [env_id for env_id in envs if env_id not in runs]:
        reasons.append(f"has no run on {listed(lacking)}")
    unscored = [(env_id, run) for env_id, seeds in runs.items() for run in seeds if run.summary.get(score) is None]
    for state in dict.fromkeys(run.state for _, run in unscored):
        where = listed(list(dict.fromkeys(env_id for env_id, run in unscored if run.state == state)))
        reasons.append(f"a run on {where} {FAULTS[state]}")
    return "; ".join(reasons)


def pairs_of(methods: list[str], baseline: str | None) -> list[tuple[str, str]]:
    if baseline in methods:
        return [(method, str(baseline)) for method in methods if method != baseline]
    return list(itertools.combinations(methods, 2))


def doubts_about_the_runs(ranked: dict[str, Runs], runs: Runs) -> list[str]:
    doubts = [
        f"{method} counts as one method, though its envs differ in {listed(names)}"
        for method, its in ranked.items()
        if (names := settings_that_differ(its))
    ]
    if mixed := [env_id for env_id in runs if evaluated_on_several_envs(runs[env_id])]:
        doubts.append(f"the rows of {listed(mixed)} share a scale, though they were evaluated with other --env-kwargs; "
                      "--env-keys makes them envs of their own")  # fmt: skip
    return doubts


def add_normalised(found: Comparison, ranked: dict[str, Runs], scale: Scale) -> None:
    found.scale = scale
    for method, returns in found.returns.items():
        scores = [ends.normalise(values) for ends, values in zip(scale.ends.values(), returns, strict=True)]
        found.normalised[method] = scores
        found.aggregates[method] = aggregates(scores)
    everything = np.concatenate([[0, 1], *itertools.chain(*found.normalised.values())]).clip(*PROFILE_LIMITS)
    found.thresholds = np.linspace(everything.min(), everything.max(), THRESHOLDS)
    found.profiles = {method: profile(scores, found.thresholds) for method, scores in found.normalised.items()}
    found.curves = training_curves(ranked, scale, found.score)
    if not found.curves:
        found.doubts.append("there is no IQM over training, as some runs have no curve; give them --eval-frequency")


def spans_envs(groups: Groups) -> bool:
    return any(len(runs) > 1 for runs in by_method(groups).values())


def compare(
    groups: Groups, score: str = "eval_return", reference_file: Path | None = None, baseline: str | None = None
) -> Comparison:
    runs = {env_id: list(itertools.chain(*labelled.values())) for env_id, labelled in groups.items()}
    if score == "train_return" and any(map(has_its_own_evaluation_env, itertools.chain(*runs.values()))):
        raise UserError("--score train would pass over the evaluation env that some runs have of their own; drop it")
    methods = by_method(groups)
    unranked = {method: why for method, its in methods.items() if (why := why_not_ranked(its, list(groups), score))}
    ranked = {method: its for method, its in methods.items() if method not in unranked}
    returns = {
        method: [np.array(column(seeds, score), float) for seeds in its.values()] for method, its in ranked.items()
    }
    found = Comparison(score, unranked, returns)
    if not (ranked or reference_file):
        return found
    for ours, theirs in pairs_of(list(ranked), baseline):
        found.improvements[ours, theirs] = probability_of_improvement(returns[ours], returns[theirs])
    scale = choose_scale(runs, score, reference_file)
    found.doubts += doubts_about_the_runs(ranked, runs) + doubts_about(scale, runs, reference_file)
    if score == "eval_return" and (cut_off := [env_id for env_id in runs if were_capped(runs[env_id])]):
        found.doubts.append(f"some evaluation episodes of {listed(cut_off)} were cut off before their end")
    if ranked and len(scale.ends) == len(runs):
        add_normalised(found, ranked, scale)
    return found
