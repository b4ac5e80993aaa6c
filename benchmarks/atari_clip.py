"""The docs' clip of a trained Atari agent."""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import tyro

import dqn_vec_atari as atari
from dqn_vec import parse_flags, plain_errors
from dqn_vec_extras.common.options import require


@dataclass
class Options:
    """Film a run's agent as a GIF."""

    run: tyro.conf.Positional[Path]
    """a run folder of dqn_vec_atari.py"""
    output: Path = Path("docs/images/pong.gif")
    """the file to write"""


def film(run_dir: Path, path: Path) -> None:
    """Twenty seconds of the first evaluation game."""
    args = atari.checked(atari.Args(evaluate=str(run_dir)))
    args = replace(args, env_kwargs=args.env_kwargs | {"render_mode": "rgb_array"}, eval_episodes=1, vector_env="sync")
    agent, pictures = atari.load_agent(args), []
    with closing(atari.Envs(args, evaluation=True)) as envs:
        envs.reset()
        for _ in range(300):
            envs.step(agent.act(envs.obs, args.eval_epsilon))
            pictures.append(require("PIL.Image", "bench").fromarray(envs.vector.render()[0]))
    pictures[0].save(path, save_all=True, append_images=pictures[1:], duration=60, loop=0)


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        options = parse_flags(Options, argv)
        film(options.run, options.output)


if __name__ == "__main__":
    main()
