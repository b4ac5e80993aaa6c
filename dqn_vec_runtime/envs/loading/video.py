"""--capture-video."""

import os
from pathlib import Path
from typing import Any

import gymnasium as gym

from dqn_vec_runtime.base.errors import UserError, say
from dqn_vec_runtime.envs.loading.wrappers import layers_of

MAX_BYTES = 2**30  # of one video's frames, which stay in memory until it is written


class ShortVideo(gym.wrappers.RecordVideo):
    def step(self, action: Any) -> Any:
        result = super().step(action)
        if self.recorded_frames and len(self.recorded_frames) * self.recorded_frames[0].nbytes > MAX_BYTES:  # type: ignore
            self.stop_recording()
        return result

    def stop_recording(self) -> None:
        path = Path(self.video_folder, f"{self._video_name}.mp4")
        super().stop_recording()
        if path.exists():
            say(f"wrote {os.path.relpath(path)}")


def record(env: gym.Env, env_id: str, folder: Path) -> gym.Env:
    if env.render_mode != "rgb_array":
        raise UserError(f"--capture-video needs render_mode 'rgb_array', which {env_id} does not offer")
    earlier = len(list(folder.glob("*.mp4")))  # a resumed run must not overwrite them
    prefix = f"rl-video-{earlier}" if earlier else "rl-video"
    return ShortVideo(env, str(folder), name_prefix=prefix)


def keep_to_scored_episodes(env: gym.Env, num_envs: int, episodes: int) -> None:
    """In an evaluation, the first env plays on while the others finish. That is not worth a video."""
    recorder: Any = next((layer for layer in layers_of(env) if isinstance(layer, gym.wrappers.RecordVideo)), None)
    if recorder and (is_due := recorder.episode_trigger):
        recorder.episode_trigger = lambda episode: episode * num_envs < episodes and is_due(episode)
