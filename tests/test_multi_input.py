import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from helpers import CPU, Program, go_back, play, refusal, same_weights, stored

import dqn_vec
import dqn_vec_atari
from dqn_vec_extras import multi_input
from dqn_vec_extras._running.jobs import plan_job
from dqn_vec_extras.parts.multi_input import ImageEncoder
from dqn_vec_extras.parts.packed_replay import PackedReplay
from dqn_vec_runtime.envs.spaces import parts_of

PARCELS = "dqn_vec_extras.parcels:Parcels-v0"


class Robot(gym.Env):
    """Every kind of part, a mask, and episodes that end either way."""

    def __init__(self):
        self.action_space = Discrete(3)
        rest = Tuple([Discrete(3, start=-1), Box(-1e6, 1e6, (2,), np.float64), MultiDiscrete([2, 3]), MultiBinary(2)])
        self.observation_space = Dict(
            camera=Box(0, 255, (13, 13, 3), np.uint8), depth=Box(0, 9, (1, 4, 4)), rest=rest, action_mask=MultiBinary(3)
        )

    def look(self):
        self.mask = np.int8(np.arange(3) != self.np_random.integers(3))
        return self.observation_space.sample() | {"action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.look(), {}

    def step(self, action):
        assert self.mask[action]
        end = self.np_random.random()
        return self.look(), float(action), end < 0.15, end > 0.85, {}


class Match(gym.Env):
    """Pays for saying whether the bright half of the image is the one that the vector's sign points to."""

    def __init__(self):
        self.action_space = Discrete(2)
        self.observation_space = Tuple([Box(0, 255, (4, 4, 1), np.uint8), Box(-1, 1, (1,))])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        half, pointed = self.np_random.integers(2, size=2)
        self.answer = half == pointed
        image = np.zeros((4, 4, 1), np.uint8)
        image[:, 2 * half : 2 * half + 2] = 255
        self.obs = (image, np.float32([2 * pointed - 1]))
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.answer), True, False, {}


def matches(num_envs):
    """As one batch, which spends a step on each reset."""
    return gym.vector.SyncVectorEnv([Match] * num_envs)


def small(env="Robot", **changes):
    settings = {
        "env_id": f"{__file__}:{env}", "num_envs": 4, "device": "cpu", "total_timesteps": 80, "learning_starts": 20,
        "target_network_frequency": 30, "buffer_size": 40, "batch_size": 4, "eval_episodes": 2, "hidden_sizes": (16,),
        "image_channels": (4,), "image_features": 8, "vector_features": 8,
    }  # fmt: skip
    return multi_input.Args(**settings | changes)


@pytest.mark.parametrize(("env", "vector_env"), [("Match", "sync"), ("matches", "native")])
def test_it_learns_an_answer_that_needs_both_parts(env, vector_env):
    """Either part alone gives 0.5."""
    learning = {"total_timesteps": 240, "train_frequency": 2, "batch_size": 16, "learning_rate": 0.01}
    assert multi_input.train(small(env, vector_env=vector_env, eval_episodes=20, **learning))["eval_return"] == 1


@pytest.mark.parametrize(("num_envs", "n_step"), [(1, 1), (3, 3)])
def test_the_replay_gives_the_batches_of_the_scripts_which_stores_all_twice_as_floats(num_envs, n_step):
    args = small(num_envs=num_envs, n_step=n_step, buffer_size=30)
    envs = dqn_vec.Envs(args)
    parts = [part for key, space in Robot().observation_space.items() if key != "action_mask"
             for _, part in parts_of(space)]  # fmt: skip
    ours, plain = PackedReplay(args, parts, CPU, 3), dqn_vec.ReplayBuffer(args, envs.obs_shape, CPU, 3)
    envs.reset()
    while ours.added < 70:
        step = envs.step(envs.mask.argmax(1))
        ours.add(step)
        plain.add(step)
        ids = np.arange(max(0, ours.added - 30), ours.added)
        got, wanted = ours.gather(ids), plain.gather(ids)
        counts = wanted.discounts > 0  # after a termination, the next observation does not
        for name, values in wanted._asdict().items():
            rows = counts if name == "next_obs" else slice(None)
            assert torch.equal(getattr(got, name)[rows], values[rows]), name
    assert ours.final_frames and not counts.all()
    assert ours.frames.nbytes == (30 + num_envs) * (13 * 13 * 3 + 4 * 16 + 3 + 4 * 2 + 5 + 2)


@pytest.mark.parametrize(
    ("shape", "to_channels_first"),
    [
        ((84, 84), lambda image: image[None]),
        ((40, 50, 3), lambda image: image.transpose(2, 0, 1)),
        ((2, 3, 3), lambda image: image),
        ((2, 7, 7, 3), lambda stack: np.concatenate([frame.transpose(2, 0, 1) for frame in stack])),
    ],
)
def test_convolutions_see_an_image_upright_and_scaled(shape, to_channels_first):
    space = Box(0, 255, shape, np.uint8, seed=1)
    image, encoder = space.sample(), ImageEncoder(multi_input.Args(), space)
    expected = encoder.layers(torch.tensor(to_channels_first(image)[None] / 255, dtype=torch.float32))
    torch.testing.assert_close(encoder(torch.tensor(image).float().reshape(1, -1)), expected)
    if shape == (84, 84):
        nature = dqn_vec_atari.QNetwork(dqn_vec_atari.Args(), (1, 84, 84), 2).network
        assert str(encoder.layers[:7]) == str(nature[:7])


def test_the_schedule_is_the_same_at_any_env_count():
    summaries = [multi_input.train(small(num_envs=count, run_dir=f"run{count}")) for count in (1, 20)]
    assert [(summary["updates"], summary["target_syncs"]) for summary in summaries] == [(6, 2)] * 2


def test_a_run_resumes_exactly_is_scored_and_plays(capsys):
    options = {"n_step": 3, "normalize_obs": True, "layer_norm": True, "save_best": True, "eval_frequency": 40}
    summary = multi_input.train(small(run_dir="run", checkpoint_frequency=60, **options))
    assert summary["used_masks"] and "flattened" not in capsys.readouterr().err
    assert stored("run", "frames").dtype == torch.uint8
    shutil.copytree("run", "again")
    go_back("again")
    assert "--image-features cannot change" in refusal(multi_input.main, ["--resume", "again", "--image-features", "9"],
                                                       capsys)  # fmt: skip
    assert multi_input.train(multi_input.Args(resume="again"))["reproducible"] and same_weights("run", "again")
    best = multi_input.train(multi_input.Args(evaluate="run/best.cleanrl_model"))
    assert best["eval_return"] == summary["best_eval_return"]
    policy = multi_input.load_policy("run")
    assert play(policy, policy.make_env(), 2) == summary["eval_returns"]


def test_a_sweep_plans_it_with_its_own_flags():
    job = plan_job("multi_input", ["--env-id", PARCELS, "--image-channels", "8", "8"], Path("sweep"))
    assert list(job.settings["image_channels"]) == [8, 8]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--conv-channels 8", "use --image-channels"),
        ("--image-channels 8 0", "--image-channels 0 is out of range"),
        ("--env-id CartPole-v1 --image-features 8", "--image-features has no effect"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(flags, words, capsys):
    assert words in refusal(multi_input.main, ["--env-id", PARCELS, *flags.split()], capsys)


def test_the_scripts_name_the_recipe(capsys):
    recipe = "dqn-vec train --multi-input"
    dqn_vec.main(["--env-id", PARCELS, "--total-timesteps", "8", "--eval-episodes", "1", "--buffer-size", "128"])
    assert recipe in capsys.readouterr().err
    assert recipe in refusal(dqn_vec.main, ["--env-id", PARCELS, "--conv-channels", "8"], capsys)
    assert f"{recipe} --env-id {PARCELS}" in refusal(dqn_vec_atari.main, ["--env-id", PARCELS], capsys)


def train_on_the_pretend_gpu(_):
    from on_pretend_gpu import assert_trains_as_on_the_cpu

    args = small(device=None, total_timesteps=48, checkpoint_frequency=36, n_step=2, normalize_obs=True)
    assert_trains_as_on_the_cpu(multi_input, args)


def test_on_the_pretend_gpu():
    """In a forked process, since the pretend device must be registered before any backward pass."""
    code, output = Program(train_on_the_pretend_gpu, []).wait()
    assert code == 0, output


@pytest.mark.parametrize("shape", [(64, 64, 1), (120, 160, 3), (17, 13, 2)])
def test_an_images_last_row_and_column_reach_the_values(shape):
    class Shows(gym.Env):
        observation_space = gym.spaces.Dict(image=gym.spaces.Box(0, 255, shape, np.uint8))
        action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return {"image": np.zeros(shape, np.uint8)}, {}

        def step(self, action):
            return self.reset()[0], 0.0, True, False, {}

    brief = {"total_timesteps": 8, "buffer_size": 16, "batch_size": 2, "eval_episodes": 1, "image_features": 16}
    multi_input.train(multi_input.Args(env_id=Shows, run_dir="run", **brief))
    policy = multi_input.load_policy("run", env_id=Shows)
    dark, marked = np.zeros((2, *shape), np.uint8)
    marked[-1, -1] = 255
    assert not np.array_equal(policy.q_values({"image": dark}), policy.q_values({"image": marked}))
