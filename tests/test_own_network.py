"""--encoder and --network."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from helpers import ROOT, go_back, refusal
from stable_baselines3 import DQN

import dqn_vec
from dqn_vec_extras import train
from dqn_vec_extras.train.building import build

SHORT = "--total-timesteps 80 --learning-starts 8 --batch-size 4 --eval-episodes 1 --checkpoint-frequency 40".split()
MINE = """
from torch import nn

class Encoder(nn.Sequential):
    def __init__(self, space, width=3):
        super().__init__(nn.Linear(space.shape[0], width))

class Wrong(nn.Linear):
    def __init__(self, space, actions=None, inputs=4):
        super().__init__(inputs, 3)

class Squeezed(Encoder):
    def forward(self, obs):
        return super().forward(obs).squeeze()

class Normed(nn.Sequential):
    def __init__(self, space):
        super().__init__(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout())

class Deep(nn.Unflatten):
    def __init__(self, space):
        super().__init__(1, (2, 2))
"""


class Mixed(gym.Env):
    action_space = Discrete(2)
    observation_space = Dict(camera=Box(0, 255, (36, 38, 3), np.uint8), kind=Discrete(3), table=Box(-1, 1, (2, 3)),
                             choices=MultiDiscrete([2, 3]), action_mask=MultiBinary(2))  # fmt: skip

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample() | {"action_mask": np.int8([0, 1])}, {}

    def step(self, action):
        return self.reset(seed=0)[0], 0.0, True, False, {}


def test_an_sb3_extractor_gives_what_it_gives_in_sb3():
    encoder = "stable_baselines3.common.torch_layers:CombinedExtractor(cnn_output_dim=8)"
    args = train.checked(train.Args(env_id=Mixed, encoder=encoder, num_envs=1, buffer_size=200, device="cpu"))
    with closing(dqn_vec.Envs(args)) as envs:
        ours = build(args, envs, None)[0].q_network
    sizes = {"features_extractor_kwargs": {"cnn_output_dim": 8}}
    theirs = DQN("MultiInputPolicy", Mixed(), buffer_size=1, policy_kwargs=sizes, device="cpu").q_net
    theirs.features_extractor.load_state_dict(ours.own.module.state_dict())
    obs, _ = Mixed().reset(seed=1)
    row = torch.tensor(gym.spaces.flatten(Mixed.observation_space, obs), dtype=torch.float32)[None]
    expected = theirs.extract_features(theirs.obs_to_tensor(obs)[0], theirs.features_extractor)
    torch.testing.assert_close(ours.own(ours.unflatten(row, row)), expected)


def test_the_file_is_recorded_and_trusted_as_an_envs_is(capsys):
    Path("mine.py").write_text(MINE)
    train.main([*SHORT, "--encoder", "mine.py:Encoder(width=5)", "--run-dir", "run"])
    assert Path("run/source/mine.py").read_text() == MINE
    assert dqn_vec.load_policy("run").agent.q_network.own.module[0].out_features == 5
    go_back("run")
    assert "cannot change" in refusal(train.main, ["--resume", "run", "--encoder", "mine.py:Encoder"], capsys)
    Path("mine.py").write_text(MINE.replace("width))", "width), nn.Tanh())"))
    for line in (["--resume", "run"], ["--evaluate", "run"]):
        assert "is not the code that the run had" in refusal(train.main, line, capsys)
    shutil.copy("run/source/mine.py", "mine.py")
    dqn_vec.main(["--resume", "run"])
    assert json.loads(Path("run/summary.json").read_text())["reproducible"]


@pytest.mark.parametrize("setting", [{"encoder": "torch:load"}, {"network": "os:system"}, {"callbacks": ["pdb:Pdb"]}])
def test_a_stored_file_cannot_name_a_librarys_code(setting, capsys):
    Path("theirs.json").write_text(json.dumps(setting))
    assert "pass --" in refusal(train.main, ["--config", "theirs.json"], capsys)


@pytest.mark.parametrize(("option", "text", "cause"), [
    ("--network", "mine.py:Wrong", "gives [7, 3] for a batch of 7; it must give [7, 2]"),
    ("--encoder", "mine.py:Wrong(inputs=9)", "fails on a batch of Box"), ("--encoder", "mine.py:Deep", "[7, 2, 2]"),
    ("--encoder", "mine.py:Encoder(depth=2)", "unexpected keyword argument 'depth'"),
    ("--encoder", "mine.py:Other", "no class or function named 'Other'"), ("--encoder", "Encoder", "names no file"),
    ("--encoder", "mine.py:Squeezed", "for a batch of 1"),
    ("--encoder", "stable_baselines3.common.torch_layers:NatureCNN", "only with images"),
    ("--encoder", "gone.py:Encoder", "there is no file"), ("--encoder", "mine.py:Encoder(open('x'))", "plain values"),
])  # fmt: skip
def test_a_mistake_is_one_line_at_the_start(option, text, cause, capsys):
    Path("mine.py").write_text(MINE)
    assert cause in refusal(train.main, [option, text, "--run-dir", "run"], capsys)
    assert not Path("run").exists()


def test_batch_norm_and_dropout_act_only_in_the_pass_that_learns():
    Path("mine.py").write_text(MINE)
    summary = train.train(train.parse_args([*SHORT, "--encoder", "mine.py:Normed", "--num-envs", "1", "--double-dqn"]))
    weights = torch.load(Path(summary["run_dir"], "train.cleanrl_model"))
    assert weights["own.module.1.num_batches_tracked"] == summary["updates"] == 8


class Typical(gym.Env):
    """Pays for choosing the item that is nearest to the mean of those that are there."""

    observation_space = Dict(items=Box(-9, 9, (5, 1)), action_mask=MultiBinary(5))
    action_space = Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_there = self.np_random.permutation(5) < self.np_random.integers(3, 6)
        self.items = self.np_random.normal(size=5) + self.np_random.uniform(-3, 3)
        self.obs = {"items": np.float32(self.items[:, None]), "action_mask": np.int8(self.is_there)}
        return self.obs, {}

    def step(self, action):
        distances = abs(self.items - self.items[self.is_there].mean())
        return self.obs, distances[self.is_there].min() - distances[action], True, False, {}


def test_the_docs_attention_learns_what_depends_on_the_other_items():
    network = f"{ROOT}/docs/examples/attention.py:ChooseAnItem(key='items', width=16)"
    summary = train.train(train.Args(env_id=Typical, network=network, config="general", total_timesteps=5000,
                                     learning_starts=200, batch_size=64, train_frequency=4,
                                     eval_episodes=200))  # fmt: skip
    assert summary["random_return"] < -0.3 and summary["eval_return"] > -0.08
