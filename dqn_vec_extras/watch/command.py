"""The command: its options, and which pictures go where."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import tyro

from dqn_vec_extras._common.film import Film, filming, write_gif, write_mp4
from dqn_vec_extras._common.options import at_least
from dqn_vec_extras._common.programs import open_run
from dqn_vec_extras.watch.window import show
from dqn_vec_runtime import Json, UserError, plain_errors, say, tell
from dqn_vec_runtime.public.envs import NO_ENV
from dqn_vec_runtime.public.settings import mask_text, parse_flags

MOST_GIF_FRAMES = 2000  # which stay in memory until the file is written
FASTEST = 1000


@dataclass
class Options:
    """Play a trained agent in a window, or into a GIF or an MP4."""

    run: tyro.conf.Positional[Path]
    """a run folder, a checkpoint or a .cleanrl_model"""
    output: Path | None = None
    """a .gif or .mp4 file to write, in place of the window"""
    episodes: int = 3
    """how many of the evaluation's episodes to play"""
    max_steps: int | None = None
    """steps after which an episode is cut off; unset, as in the run's evaluation"""
    fps: float | None = None
    """frames a second; unset, the env's own rate"""
    script: str | None = None
    """the path of your copy of a script, if that trained the run"""
    env_id: str | None = None
    """for a model with no run folder, an env file that has moved, or a run that had no env"""
    env_kwargs: Json = field(default_factory=dict)
    """override the run's arguments of the env, key by key"""


def check_options(options: Options) -> None:
    at_least(1, options, "episodes")
    if options.max_steps is not None:
        at_least(1, options, "max_steps")
    if options.fps is not None and not 0.1 <= options.fps <= FASTEST:
        raise UserError(f"--fps {options.fps} is out of range; use 0.1 to {FASTEST}")
    if options.output and (options.output.suffix.lower() not in (".gif", ".mp4") or options.output.is_dir()):
        raise UserError(f"--output {options.output} is no .gif or .mp4 file; name one")


def pictures_of(film: Film, options: Options) -> Iterator[np.ndarray]:
    for number in range(1, options.episodes + 1):
        yield from islice(film.episode(), options.max_steps and options.max_steps + 1)
        say(
            f"episode {number}: return {film.score:.6g} in {film.steps:,} steps{'' if film.has_ended else ' (cut off)'}"
        )


def watch(options: Options) -> None:
    check_options(options)
    overrides = {name: getattr(options, name) for name in ("env_id", "env_kwargs") if getattr(options, name)}
    policy = open_run(options.run, options.script).load_policy(options.run, **overrides)
    if policy.args.env_id == NO_ENV:
        raise UserError("the run learned from a log and has no env to play in; name one with --env-id")
    with filming(policy) as film:
        pictures = pictures_of(film, options)
        rate = options.fps or film.rate
        if options.output is None:
            show(pictures, rate, mask_text(policy.args.env_id))
            return
        if options.output.suffix.lower() == ".mp4":
            write_mp4(pictures, rate, options.output)
        else:
            write_gif(islice(pictures, MOST_GIF_FRAMES), rate, options.output)
            if next(pictures, None) is not None:
                tell(f"note: the GIF ends after {MOST_GIF_FRAMES:,} frames; an .mp4 can hold them all")
    say(f"wrote {options.output}")


def main(argv: list[str] | None = None) -> None:
    with plain_errors():
        watch(parse_flags(Options, argv))
