"""The docs' clip of a trained Atari agent."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro

from dqn_vec_extras._common.options import require
from dqn_vec_extras._common.programs import load_script
from dqn_vec_runtime import plain_errors
from dqn_vec_runtime.public.settings import parse_flags


@dataclass
class Options:
    """Film a run's agent as a GIF."""

    run: tyro.conf.Positional[Path]
    """a run folder of dqn_vec_atari.py"""
    output: Path = Path("runs/pong.gif")
    """the file to write"""


def film(run_dir: Path, path: Path) -> None:
    """Twenty seconds of the first evaluation game."""
    image = require("PIL.Image", "bench")
    policy = load_script("dqn_vec_atari").load_policy(run_dir)
    rng = np.random.default_rng(0)
    pictures = []
    with closing(policy.make_env(render_mode="rgb_array")) as env:
        obs, _ = env.reset()
        for _ in range(300):
            explores = rng.random() < policy.args.eval_epsilon
            action = policy.actions.own(rng.integers(len(policy.actions))) if explores else policy(obs)
            obs, _, terminated, truncated, _ = env.step(action)
            pictures.append(image.fromarray(env.render()))
            if terminated or truncated:
                break
    pictures[0].save(path, save_all=True, append_images=pictures[1:], duration=60, loop=0)


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        film(options.run, options.output)


if __name__ == "__main__":
    main()
