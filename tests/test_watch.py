"""dqn-vec watch, and the other ways to a video."""

from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pygame
import pytest
from helpers import refusal
from PIL import Image, ImageSequence

import dqn_vec
from dqn_vec_extras import watch

BRIEF = {"total_timesteps": 8, "eval_episodes": 1, "hidden_sizes": (4,), "num_envs": 1, "run_dir": "run"}


class Brightens(gym.Env):
    """Its picture, with odd sides, gets brighter at each of four steps."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, 0.5, self.steps == 4, False, {}

    def render(self):
        return np.full((101, 203, 3), 50 * self.steps, np.uint8)


@pytest.fixture(autouse=True)
def run(in_empty_folder, capsys):
    dqn_vec.train(dqn_vec.Args(env_id=f"{__file__}:Brightens", **BRIEF))
    capsys.readouterr()


def test_a_gif_has_every_step_of_every_episode(capsys):
    watch.main(["run", "--output", "films/agent.gif", "--episodes", "2"])
    with Image.open("films/agent.gif") as gif:
        brightness = [frame.convert("L").getpixel((0, 0)) for frame in ImageSequence.Iterator(gif)]
    assert brightness == [0, 50, 100, 150, 200] * 2
    said = ["episode 1: return 2 in 4 steps", "episode 2: return 2 in 4 steps", "wrote films/agent.gif"]
    assert capsys.readouterr().out.splitlines() == said


def test_an_mp4_has_the_rate_and_the_steps_that_are_asked_for(capsys):
    watch.main(["run", "--output", "agent.MP4", "--episodes", "1", "--max-steps", "2", "--fps", "5"])
    about, *frames = imageio_ffmpeg.read_frames("agent.MP4")
    assert about["fps"] == 5 and [frame[0] for frame in frames] == pytest.approx([0, 50, 100], abs=4)
    assert "return 1 in 2 steps (cut off)" in capsys.readouterr().out


def test_a_window_shows_each_step_until_it_is_closed(monkeypatch):
    shown = []

    def flip():
        shown.append(pygame.display.get_surface().get_at((0, 0))[0])
        if len(shown) == 3:
            pygame.event.post(pygame.event.Event(pygame.QUIT))

    monkeypatch.setattr(pygame.display, "flip", flip)
    watch.main(["run", "--fps", "1000"])
    assert shown == [0, 50, 100]


@pytest.mark.parametrize(("flags", "cause"), [
    ("run --output agent.avi", "no .gif or .mp4"), ("run --episodes 0", "--episodes 0"), ("run --fps 0", "--fps 0"),
    ("nowhere", "nowhere"),
])  # fmt: skip
def test_what_cannot_work_is_one_line(flags, cause, capsys):
    assert cause in refusal(watch.main, flags.split(), capsys)


def test_capture_video_says_where_each_file_went(capsys):
    dqn_vec.main(["--evaluate", "run", "--capture-video"])
    [video] = Path("videos").glob("*/*.mp4")
    assert f"wrote {video}\n" in capsys.readouterr().out
