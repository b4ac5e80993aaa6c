"""--eval-env-kwargs and --eval-wrappers: finding out at the start whether the agent can play that env."""

from contextlib import closing
from functools import partial
from typing import Any

from dqn_vec_runtime.base.errors import UserError
from dqn_vec_runtime.base.interface import Json, Make, Settings
from dqn_vec_runtime.base.seeds import seeded_globals
from dqn_vec_runtime.envs.checking.backstage import refuse_statistics, rehearse_for
from dqn_vec_runtime.envs.checking.boundary import boundary_of
from dqn_vec_runtime.envs.checking.rehearsal import Findings
from dqn_vec_runtime.settings.values import for_evaluation

FLAGS = "--eval-env-kwargs and --eval-wrappers"


def spaces_of(make: Make, args: Settings) -> Json:
    with seeded_globals(args.seed), closing(make(args, 0, 1, "scoring", None)) as env:
        return boundary_of(env).describe_spaces()


def rehearse_evaluation_env(make: Make, args: Settings, resizes_frames: bool) -> Findings | None:
    """None where evaluations play the training's env. It is called before any other copy is open."""
    if (own := for_evaluation(args)) is args:
        return None
    trained = spaces_of(make, args)
    try:
        played = spaces_of(make, own)
    except UserError as error:
        raise UserError(f"with {FLAGS}, {error}") from None
    for kind in ["actions"] if resizes_frames else trained:
        if trained[kind] != played[kind]:
            difference = f"the {kind} {played[kind]}, and training has {trained[kind]}"
            raise UserError(f"{FLAGS} give an env with {difference}; they must be the same")
    factories: list[Any] = [partial(make, own, index, 2, "scoring", None) for index in range(2)]
    together = min(args.num_envs, args.eval_episodes) > 1
    findings = rehearse_for(factories, args.seed, args.env_id, args.vector_env == "async", together)
    if findings.normalizes:
        refuse_statistics(args.env_id)
    return findings
