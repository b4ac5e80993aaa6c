"""An agent's episodes in the env's own pictures, and writing those as a GIF or an MP4."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from shutil import copyfileobj
from typing import Any

import numpy as np

from dqn_vec_extras._common.options import require
from dqn_vec_runtime import Policy, UserError
from dqn_vec_runtime.public.system import seeded_globals, write_atomically

LARGEST_SIDE = 400  # of a GIF
SMALLEST_SIDE = 200
FASTEST_GIF = 50  # frames a second, past which browsers slow one down


class Film:
    def __init__(self, policy: Policy, env: Any) -> None:
        self.policy = policy
        self.env = env
        self.rate: float = env.metadata.get("render_fps") or 10
        if policy.stack_frames and policy.args.env_id.endswith(("-v4", "-v5")):  # an Atari step is four frames
            self.rate = 15
        self.score = 0.0  # of the newest episode
        self.steps = 0
        self.has_ended = False

    def picture(self) -> np.ndarray:
        """RGB, and enlarged if it is tiny."""
        picture = self.env.render()
        if not isinstance(picture, np.ndarray):
            raise cannot_draw(self.policy)
        picture = np.broadcast_to(np.atleast_3d(picture)[..., :3], (*picture.shape[:2], 3)).astype(np.uint8)
        zoom = max(1, SMALLEST_SIDE // max(picture.shape[:2]))
        return picture.repeat(zoom, 0).repeat(zoom, 1)

    def episode(self) -> Iterator[np.ndarray]:
        """A picture at its start, and one after each step."""
        obs, info = self.env.reset()
        self.policy.reset()
        self.score = 0.0
        self.steps = 0
        self.has_ended = False
        yield self.picture()
        while not self.has_ended:
            action = self.policy(obs, info["action_mask"] if self.env.boundary.uses_masks else None)
            obs, reward, terminated, truncated, info = self.env.step(action)
            self.score += reward
            self.steps += 1
            self.has_ended = terminated or truncated
            yield self.picture()


def cannot_draw(policy: Policy, cause: str = "") -> UserError:
    return UserError(
        f"showing an agent needs render_mode 'rgb_array', which {policy.args.env_id} does not offer{cause}"
    )


@contextmanager
def filming(policy: Policy) -> Iterator[Film]:
    try:
        env = policy.make_env(render_mode="rgb_array")
    except (UserError, TypeError) as error:
        raise cannot_draw(policy, f" ({error})") from None
    with seeded_globals(policy.args.seed), closing(env):
        yield Film(policy, env)


def write_gif(pictures: Iterable[np.ndarray], rate: float, path: Path) -> None:
    frames = []
    for picture in pictures:
        frame = require("PIL.Image", "video").fromarray(picture)
        frame.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
        frames.append(frame)
    options = {"save_all": True, "append_images": frames[1:], "duration": 1000 / min(rate, FASTEST_GIF), "loop": 0}
    write_atomically(path, partial(frames[0].save, format="GIF", **options))


def write_mp4(pictures: Iterator[np.ndarray], rate: float, path: Path) -> None:
    """Frame by frame, so that its length costs no memory."""
    ffmpeg = require("imageio_ffmpeg", "video")
    first = next(pictures)
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "draft.mp4")
        options = {"fps": rate, "macro_block_size": 2, "ffmpeg_log_level": "error"}
        with closing(ffmpeg.write_frames(str(draft), first.shape[1::-1], **options)) as writer:
            next(writer)
            for picture in itertools.chain([first], pictures):
                writer.send(picture)
        with open(draft, "rb") as written:
            write_atomically(path, partial(copyfileobj, written))
