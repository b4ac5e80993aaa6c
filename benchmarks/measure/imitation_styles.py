"""For benchmark.sh: scripted demonstrations, and whether a GAIL agent's code selects their style."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import tyro

import dqn_vec
from dqn_vec_extras import demos, gail
from dqn_vec_extras._common.machine import describe_hardware
from dqn_vec_extras._common.writing import update_results
from dqn_vec_extras.gail.envs import make_env
from dqn_vec_runtime import Support, plain_errors
from dqn_vec_runtime.public.runs import settings_near
from dqn_vec_runtime.public.settings import parse_flags

STYLES = (-1.0, 1.0)  # where on CartPole's track the pole is balanced, in metres
EPISODES = 50  # for each code


def balance_at(place: float, obs: np.ndarray) -> int:
    return int(np.dot(obs - (place, 0, 0, 0), (0.6, 1.0, 10.0, 2.0)) > 0)


def write_scripted(folder: Path) -> None:
    for name, env_id in [("cartpole", "CartPole-v1"), ("acrobot", "Acrobot-v1")]:
        demos.record(dqn_vec.Args(env_id=env_id, seed=1000), lambda _: 0, 10, folder / f"{name}-constant")
    for seed, place in enumerate(STYLES, 1000):
        demos.record(dqn_vec.Args(seed=seed), partial(balance_at, place), 5, folder / "cartpole-styles")


def cartpole_style(observations: np.ndarray) -> int | None:
    """An episode has a style if it lasts, and the cart spends its second half nearer that place than the middle."""
    place = observations[len(observations) // 2 :, 0].mean()
    near = [index for index, style in enumerate(STYLES) if abs(place - style) < 0.5]
    return near[0] if near and len(observations) >= 475 else None


def style_selection(run_dir: Path, style_of: Callable[[np.ndarray], int | None], episodes: int) -> float:
    """The share of evaluation episodes that have their code's style. Nothing names the styles in training, so the
    better of the two ways to pair them with the codes counts."""
    args = gail.checked(gail.Args(evaluate=str(run_dir)))
    agent = Support(args.declared).policy_of(args).agent
    styles = []
    for code in (0, 1):
        settings = replace(args, code=code, num_envs=episodes, eval_episodes=episodes)
        with closing(dqn_vec.Envs(settings, purpose="scoring", make=make_env)) as envs:
            envs.reset()
            seen = []
            lengths: dict[int, int] = {}
            while len(lengths) < episodes:
                seen.append(envs.obs)
                for env in envs.step(agent.greedy(envs.obs)).finished:
                    lengths.setdefault(env, len(seen))  # only each env's first episode counts
        styles.append([style_of(np.array(seen[:length])[:, env]) for env, length in lengths.items()])
    return max(styles[0].count(first) + styles[1].count(1 - first) for first in (0, 1)) / (2 * episodes)


@dataclass
class Options:
    """Write the scripted demonstrations into FOLDER, or score all the sets in it and the two-style RUNS."""

    job: tyro.conf.Positional[Literal["script", "score"]]
    folder: tyro.conf.Positional[Path]
    runs: tyro.conf.Positional[tuple[Path, ...]] = ()
    save: Path = Path("runs/figures/demonstrations.json")


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        if options.job == "script":
            write_scripted(options.folder)
            return
        returns = {folder.name: np.mean([np.load(path)["rewards"].sum() for path in folder.glob("*.npz")])
                   for folder in sorted(options.folder.iterdir())}  # fmt: skip
        shares = {settings_near(run)["seed"]: style_selection(run, cartpole_style, EPISODES) for run in options.runs}
        update_results(options.save, {"hardware": describe_hardware(), "returns": returns, "style_selected": shares})


if __name__ == "__main__":
    main()
