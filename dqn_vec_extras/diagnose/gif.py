"""A GIF of the agent, in the env's own pictures."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from dqn_vec_extras._common.options import require
from dqn_vec_runtime import Policy, UserError
from dqn_vec_runtime.public.system import seeded_globals, write_atomically

MOST_FRAMES, LARGEST_SIDE, SMALLEST_SIDE = 500, 400, 200
FEWEST_STEPS = 30  # short episodes are shown one after another
FASTEST = 50  # frames a second, past which browsers slow a GIF down


def pictures(policy: Policy, env: Any) -> Iterator[Any]:
    """One at each episode's start, and one after each step."""
    steps = 0
    while steps < FEWEST_STEPS:
        obs, info = env.reset()
        policy.reset()
        yield env.render()
        done = False
        while not done:
            action = policy(obs, info["action_mask"] if env.boundary.uses_masks else None)
            obs, _, terminated, truncated, info = env.step(action)
            done = terminated or truncated
            steps += 1
            yield env.render()


def as_frame(picture: Any, env_id: str) -> Any:
    if not isinstance(picture, np.ndarray):
        raise UserError(f"--gif needs render_mode 'rgb_array', which {env_id} does not offer")
    image = require("PIL.Image", "bench")
    frame = image.fromarray(picture.astype(np.uint8).squeeze())
    frame.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    zoom = max(1, SMALLEST_SIDE // max(frame.size))
    return frame.resize((frame.width * zoom, frame.height * zoom), image.Resampling.NEAREST)


def write_gif(policy: Policy, path: Path) -> None:
    env_id = policy.args.env_id
    try:
        env = policy.make_env(render_mode="rgb_array")
    except (UserError, TypeError) as error:
        raise UserError(f"--gif needs render_mode 'rgb_array', which {env_id} does not offer ({error})") from None
    with seeded_globals(policy.args.seed), closing(env):
        frames = [as_frame(picture, env_id) for picture in islice(pictures(policy, env), MOST_FRAMES)]
        rate = min(env.metadata.get("render_fps") or 10, FASTEST)
    options = {"save_all": True, "append_images": frames[1:], "duration": 1000 / rate, "loop": 0}
    write_atomically(path, partial(frames[0].save, format="GIF", **options))
